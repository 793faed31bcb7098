import { styleText } from "node:util";
import { printable } from "../runtime/text.ts";

/** A command's exit status. Undefined means 0. */
export type ExitStatus = number | undefined;

type Style = "bold" | "dim" | "red" | "green" | "yellow";

/** Cells are escaped when printed, so a style is kept beside the text and not as escape codes in it. */
export type Cell = string | { readonly text: string; readonly style: Style };
export type Line = Cell | readonly Cell[];

export function styled(style: Style, text: string): Cell {
  return { text, style };
}

export function print(...lines: readonly Line[]): void {
  if (lines.length > 0) console.log(render(lines));
}

export function printWarnings(warnings: readonly string[]): void {
  for (const warning of warnings) process.stderr.write(`warning: ${printable(warning)}\n`);
}

export function printJson(value: unknown): void {
  print(...JSON.stringify(value, undefined, 2).split("\n"));
}

export function render(lines: readonly Line[], colour = wantsColour()): string {
  const paint = (cell: Cell): string =>
    colour && typeof cell !== "string" ? styleText(cell.style, textOf(cell), { validateStream: false }) : textOf(cell);
  return lines.map((line) => [line].flat().map(paint).join("").trimEnd()).join("\n");
}

export function table(headings: readonly string[], rows: readonly (readonly Cell[])[]): Line[] {
  const all = [headings.map((heading) => styled("bold", heading)), ...rows];
  const widthOf = (cell: Cell = ""): number => Bun.stringWidth(textOf(cell));
  const widths = headings.map((_, column) => all.reduce((most, row) => Math.max(most, widthOf(row[column])), 0));
  return all.map((row) => row.flatMap((cell, column) => [cell, " ".repeat((widths[column] ?? 0) - widthOf(cell) + 2)]));
}

function textOf(cell: Cell): string {
  return printable(typeof cell === "string" ? cell : cell.text);
}

function wantsColour(): boolean {
  return process.stdout.isTTY && !process.env.NO_COLOR && process.env.TERM !== "dumb";
}
