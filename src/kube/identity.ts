type Text = string | null | undefined;

/** How a client proves who it is: a bearer token, a client certificate with its key, both or neither. */
export interface Identity {
  readonly token?: string;
  readonly cert?: string;
  readonly key?: string;
}

export function checkedIdentity(token: Text, cert: Text, key: Text): Identity {
  if (!cert !== !key) throw new Error("a client certificate and its key must be given together");
  return { token: token?.trim() || undefined, cert: cert || undefined, key: key || undefined };
}
