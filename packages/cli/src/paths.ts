import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { resolve } from 'node:path';
import { InvalidArgumentError } from 'commander';
import { notEmpty } from './options.js';

/** Reads a path and expands `~`, which no shell does in a config file, a variable or `--option=~/path`. */
export function readPath(text: string): string {
  if (text.trim() === '') throw new InvalidArgumentError('It is empty. Give a path, or . for the working directory.');
  if (!/^[~$]/.test(text)) return text;
  // Earlier releases took such a path as it was written, and volumes may be stored there.
  if (existsSync(text)) {
    process.stderr.write(`hawser: Using ${resolve(text)}, since it exists. Give that path, or move it.\n`);
    return text;
  }
  if (/^~(\/|$)/.test(text)) return homedir() + text.slice(1);
  throw new InvalidArgumentError("Variables and other users' home folders are not filled in. Write the whole path.");
}

/** For an option that an empty value switches off. */
export function readOptionalPath(text: string): string {
  return text === '' ? text : readPath(text);
}

/** A back end is given by its name or by its path. */
export function readBackend(text: string): string {
  return text.startsWith('~/') ? homedir() + text.slice(1) : notEmpty(text);
}
