import type { Command, Option } from "commander";
import { type ExitStatus, print } from "./output.ts";

/** What a flag's value completes to: fixed choices, a file, a directory, or nothing. */
type Value = readonly string[] | "file" | "directory" | "free";

interface Flag {
  readonly names: readonly string[];
  readonly description: string;
  readonly value?: Value;
}

interface Verb {
  readonly name: string;
  readonly description: string;
  readonly flags: readonly Flag[];
  /** The choices for its first argument. */
  readonly choices: readonly string[];
}

interface Grammar {
  readonly flags: readonly Flag[];
  readonly verbs: readonly Verb[];
}

const SCRIPTS = { bash, zsh, fish };

export type Shell = keyof typeof SCRIPTS;

export function completions(program: Command, shell: Shell): ExitStatus {
  print(...completionScript(program, shell).trimEnd().split("\n"));
  return 0;
}

export function completionScript(program: Command, shell: Shell): string {
  const help = program.createHelp();
  const flagsOf = (command: Command): Flag[] =>
    help.visibleOptions(command).map((option) => ({
      names: [option.short, option.long].filter((name) => name !== undefined),
      description: option.description,
      value: valueFor(option),
    }));
  const commands = help.visibleCommands(program);
  const verbs = commands.map((command) => ({
    name: command.name(),
    description: command.description(),
    flags: flagsOf(command),
    choices:
      command.name() === "help"
        ? commands.map((other) => other.name())
        : (command.registeredArguments[0]?.argChoices ?? []),
  }));
  return SCRIPTS[shell]({ flags: flagsOf(program), verbs });
}

function valueFor({ required, argChoices, flags }: Option): Value | undefined {
  if (!required) return undefined;
  return argChoices ?? (["file", "directory"] as const).find((kind) => flags.endsWith(`<${kind}>`)) ?? "free";
}

/** Single-quotes text in a way that bash, zsh and fish all accept. */
function quote(text: string): string {
  return `'${text.replaceAll("'", `'\\''`)}'`;
}

function bash({ flags, verbs }: Grammar): string {
  const namesOf = (list: readonly Flag[]): string[] => list.flatMap(({ names }) => names);
  const offer = (words: readonly string[]): string => `words=${quote(words.join(" "))}`;
  const action = (value: Value): string =>
    typeof value === "string"
      ? { file: "compopt -o default", directory: "compopt -o dirnames", free: "" }[value]
      : offer(value);
  const cases = verbs.flatMap((verb) => [
    ...verb.flags.flatMap(({ names, value }) =>
      value ? `${names.map((name) => `${verb.name}:${name}`).join(" | ")}) ${action(value)} ;;` : [],
    ),
    ...(verb.choices.length > 0
      ? [`${verb.name}:${verb.name}) ${offer([...verb.choices, ...namesOf(verb.flags)])} ;;`]
      : []),
    `${verb.name}:*) ${offer(namesOf(verb.flags))} ;;`,
  ]);
  return `_devplugd() {
  local words= previous=$3
  # Bash splits --flag=value into three words.
  [[ $previous == = ]] && previous=\${COMP_WORDS[COMP_CWORD - 2]}
  if ((COMP_CWORD == 1)); then
    ${offer([...verbs.map(({ name }) => name), ...namesOf(flags)])}
  else
    case \${COMP_WORDS[1]}:$previous in
      ${cases.join("\n      ")}
    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}
complete -F _devplugd devplugd
`;
}

function zsh({ flags, verbs }: Grammar): string {
  const action = (value: Value): string =>
    typeof value === "string" ? { file: "_files", directory: "_files -/", free: " " }[value] : `(${value.join(" ")})`;
  const specs = (list: readonly Flag[]): string[] =>
    list.flatMap(({ names, description, value }) =>
      names.map((name) => {
        const about = `[${description.replace(/[[\]:]/g, "\\$&")}]`;
        return quote(
          value ? `${name}${name.startsWith("--") ? "=" : "+"}${about}:value:${action(value)}` : name + about,
        );
      }),
    );
  const cases = verbs.map(({ name, flags, choices }) => {
    const first = choices.length > 0 ? [quote(`1:argument:${action(choices)}`)] : [];
    return `${name}) _arguments ${[...specs(flags), ...first].join(" ")} ;;`;
  });
  return `#compdef devplugd

local curcontext=$curcontext state state_descr line
local -A opt_args
local -a verbs=(
  ${verbs.map(({ name, description }) => quote(`${name}:${description}`)).join("\n  ")}
)
_arguments -C ${specs(flags).join(" ")} '1: :->verb' '*:: :->rest' && return
case $state in
  verb) _describe command verbs ;;
  rest)
    case $words[1] in
      ${cases.join("\n      ")}
    esac
    ;;
esac
`;
}

function fish({ flags, verbs }: Grammar): string {
  const line = (condition: string, ...parts: string[]): string =>
    ["complete -c devplugd -n", quote(condition), ...parts].join(" ");
  const action = (value: Value): string =>
    typeof value === "string"
      ? { file: "-r -F", directory: "-x -a '(__fish_complete_directories)'", free: "-x" }[value]
      : `-x -a ${quote(value.join(" "))}`;
  const flagLine = (condition: string, { names, description, value }: Flag): string =>
    line(
      condition,
      ...names.map((name) => name.replace(/^--?/, (dashes) => (dashes === "--" ? "-l " : "-s "))),
      ...(value ? [action(value)] : []),
      `-d ${quote(description)}`,
    );
  const lines = verbs.flatMap(({ name, description, flags, choices }) => [
    line("__fish_use_subcommand", `-a ${name} -d ${quote(description)}`),
    ...flags.map((flag) => flagLine(`__devplugd_word_is 2 ${name}`, flag)),
    ...(choices.length > 0
      ? [line(`__devplugd_word_is 2 ${name}; and __devplugd_word_is -1 ${name}`, `-a ${quote(choices.join(" "))}`)]
      : []),
  ]);
  return `function __devplugd_word_is -a index word
    set -l words (commandline -opc)
    contains -- $word $words[$index]
end

complete -c devplugd -f
${[...flags.map((flag) => flagLine("__fish_use_subcommand", flag)), ...lines].join("\n")}
`;
}
