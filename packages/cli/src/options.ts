import { DEFAULT_ENDPOINT } from '@hawser/driver/internal';
import { InvalidArgument } from '@hawser/sdk';
import { InvalidArgumentError, Option } from 'commander';

/** An option that a variable can also set: `HAWSER_DATA_DIR` for `--data-dir`. */
export function envOption(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(`HAWSER_${option.name().replaceAll('-', '_').toUpperCase()}`);
}

export function endpointOption(): Option {
  return envOption('--endpoint <unix:///path>', "the driver's socket").default(DEFAULT_ENDPOINT);
}

/** Collects a repeated `KEY=VALUE` option. */
export function keyValue(text: string, earlier: Readonly<Record<string, string>> = {}): Record<string, string> {
  const equals = text.indexOf('=');
  if (equals < 1) throw new InvalidArgumentError('Write it as KEY=VALUE.');
  return { ...earlier, [text.slice(0, equals)]: text.slice(equals + 1) };
}

/** Collects a repeated option, each of which may be a list with commas. */
export function names(text: string, earlier: readonly string[] = []): string[] {
  return [...earlier, ...text.split(',').map((name) => notEmpty(name).trim())];
}

/** Collects `--secret`. Commander's own error would repeat the argument, which may be the secret itself. */
export function secretFile(text: string, earlier?: Readonly<Record<string, string>>): Record<string, string> {
  if (text.indexOf('=') < 1)
    throw new InvalidArgument('Write --secret as KEY=FILE, with a file that holds the secret.');
  return keyValue(text, earlier);
}

/** An empty value is usually a variable that was not set. */
export function notEmpty(text: string): string {
  if (text.trim() === '') throw new InvalidArgumentError('It is empty. Give a value, or leave the option out.');
  return text;
}

/** Reads a whole number of seconds, written as `15` or `15s`. */
export function seconds(text: string): number {
  if (!/^\d+s?$/.test(text)) throw new InvalidArgumentError('Write it as a whole number of seconds, such as 15.');
  return parseInt(text, 10);
}

/** The end of a command's help. */
export function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  ${line}`).join('\n')}`;
}
