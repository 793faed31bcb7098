import * as models from "@kubernetes/client-node";

interface Model {
  readonly attributeTypeMap: readonly { readonly baseName: string; readonly type: string }[];
}

/** The client types a quantity as a string, but a number may stand for one. */
const QUANTITIES = ["limits", "requests", "overhead", "sizeLimit", "divisor"];

/** The fields of these types and of all that they contain, each with its type as the Kubernetes client spells it. */
export function kubernetesTypes(roots: readonly string[]): Record<string, Record<string, string>> {
  const types: Record<string, Record<string, string>> = {};
  const names = new Set(roots);
  for (const name of names) {
    const model = (models as unknown as Record<string, Model | undefined>)[name];
    if (!model?.attributeTypeMap) continue;
    const fields = model.attributeTypeMap.map(({ baseName, type }): [string, string] => {
      const short = type.replace(/^Array<(.*)>$/, "$1[]").replace(/^\{ \[key: string\]: (.*); \}$/, "$1{}");
      names.add(short.replace(/\W+$/, ""));
      return [baseName, QUANTITIES.includes(baseName) ? short.replace("string", "Quantity") : short];
    });
    types[name] = Object.fromEntries(fields);
  }
  return types;
}
