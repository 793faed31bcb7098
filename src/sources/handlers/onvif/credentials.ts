import * as v from "valibot";

export interface Credential {
  readonly username: string;
  readonly password: string;
}

export interface Credentials {
  /** The camera's own login, or else the default one. */
  readonly of: (uuid: string) => Credential | undefined;
  /** These name the invalid properties, and never include a value. */
  readonly warnings: readonly string[];
}

const Names = v.array(v.string());
const Entries = v.record(v.string(), v.unknown());
const Inline = v.object({
  username: v.string(),
  password: v.nullish(v.string(), ""),
  base64encoded: v.nullish(v.boolean()),
});
const ByReference = v.object({ username_ref: v.string(), password_ref: v.nullish(v.string()) });

/** Reads Akri's three forms of credentials. A later form overrides an earlier one, and an invalid entry is skipped. */
export function readCredentials(properties: ReadonlyMap<string, Uint8Array>): Credentials {
  const texts = new Map(Array.from(properties, ([name, bytes]) => [name, new TextDecoder().decode(bytes)]));
  const credentials = new Map<string, Credential>();
  const warnings: string[] = [];
  const warn = (name: string, error: string): void => void warnings.push(`discovery property ${name} ${error}`);

  function json<T>(name: string, schema: v.GenericSchema<unknown, T>, expected: string): T | undefined {
    try {
      return v.parse(schema, JSON.parse(texts.get(name) ?? ""));
    } catch {
      // Both parsers quote their input in their errors.
      warn(name, `must be ${expected}`);
      return undefined;
    }
  }

  function* entriesOf<T>(list: string, schema: v.GenericSchema<unknown, T>, keys: string) {
    const names = texts.has(list) ? json(list, Names, "a JSON list of property names") : [];
    for (const [index, name] of (names ?? []).entries()) {
      if (!texts.has(name)) warn(list, `names a property that is not there, as item ${index + 1}`);
      else {
        const expected = `a JSON map from each UUID to its ${keys}`;
        for (const [id, written] of Object.entries(json(name, Entries, expected) ?? {})) {
          const entry = v.safeParse(schema, written);
          if (entry.success) yield { name, id: id.toLowerCase(), entry: entry.output };
          else warn(name, `must be ${expected}`);
        }
      }
    }
  }

  for (const { name, id, entry } of entriesOf("device_credential_list", Inline, "username and password")) {
    const password = entry.base64encoded ? fromBase64(entry.password) : entry.password;
    if (password === undefined) warn(name, "has a password that is marked base64encoded, and is not");
    else credentials.set(id, { username: entry.username, password });
  }

  const references = entriesOf("device_credential_ref_list", ByReference, "username_ref and password_ref");
  for (const { name, id, entry } of references) {
    const username = texts.get(entry.username_ref);
    const password = entry.password_ref ? texts.get(entry.password_ref) : "";
    if (username === undefined || password === undefined) warn(name, "refers to a property that is not there");
    else credentials.set(id, { username, password });
  }

  for (const [name, username] of texts) {
    const [, id] = /^username_(.+)$/.exec(name) ?? [];
    if (!id) continue;
    credentials.set(id.replaceAll("_", "-").toLowerCase(), { username, password: texts.get(`password_${id}`) ?? "" });
  }

  return { of: (uuid) => credentials.get(uuid) ?? credentials.get("default"), warnings };
}

function fromBase64(text: string): string | undefined {
  try {
    return new TextDecoder().decode(Uint8Array.fromBase64(text));
  } catch {
    return undefined;
  }
}
