type Token = "star" | ((character: string) => boolean);

const CLASSES: Record<string, RegExp> = {
  alnum: /[A-Za-z0-9]/,
  alpha: /[A-Za-z]/,
  digit: /[0-9]/,
  lower: /[a-z]/,
  upper: /[A-Z]/,
  space: /[ \t-\r]/,
  xdigit: /[0-9A-Fa-f]/,
};

/** One token: a bracket expression, an escaped character, or any other. */
const TOKEN = /\[([!^]?)(\]?(?:\[:\w+:\]|\\.|[^\]\\])*)\]|\\(.)|(.)/gsu;
const BRACKET_ITEM = /\[:(\w+):\]|\\?(.)(?:-\\?(.))?/gsu;

/**
 * C's fnmatch with no flags, which is what udev uses: unlike in a path glob, `*` matches `/` and a leading dot, and
 * braces are plain text. No pattern takes longer than its length times the text's.
 */
export function compileFnmatch(pattern: string): (text: string) => boolean {
  if (!/[*?[\\]/.test(pattern)) return (text) => text === pattern;
  const tokens = [...pattern.matchAll(TOKEN)].flatMap(([whole, negation, items, escaped, plain]): Token[] => {
    if (items === "") return [...whole].map(literal);
    if (items !== undefined) return [bracket(items, negation !== "")];
    return [plain === "*" ? "star" : plain === "?" ? () => true : literal(escaped ?? plain ?? "")];
  });
  return (text) => matches(tokens, [...text]);
}

function literal(expected: string): Token {
  return (character) => character === expected;
}

function bracket(items: string, negated: boolean): Token {
  const tests = [...items.matchAll(BRACKET_ITEM)].map(([, name, from = "", to = from]) =>
    name === undefined
      ? (character: string) => character >= from && character <= to
      : (character: string) => Object.hasOwn(CLASSES, name) && CLASSES[name]?.test(character),
  );
  return (character) => tests.some((test) => test(character)) !== negated;
}

/** Backtracks only to the last `*`, which can match whatever an earlier one could. That keeps the time bounded. */
function matches(tokens: readonly Token[], characters: readonly string[]): boolean {
  let [next, at, afterStar, starEnd] = [0, 0, -1, 0];
  while (at < characters.length) {
    const token = tokens[next];
    if (token === "star") [afterStar, starEnd] = [++next, at];
    else if (token?.(characters[at] ?? "")) [next, at] = [next + 1, at + 1];
    else if (afterStar < 0) return false;
    else [next, at] = [afterStar, ++starEnd];
  }
  return tokens.slice(next).every((token) => token === "star");
}
