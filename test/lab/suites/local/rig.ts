import * as fs from 'node:fs';
import { join } from 'node:path';
import { jest } from '@jest/globals';
import { Executor, backgroundCall, createLogger } from '@hawser/sdk';
import { execa } from 'execa';
import { scratch } from '../../labs.js';

export const run = (program, ...args) => execa(program, args);

export const call = backgroundCall(createLogger('silent'), new AbortController().signal);

/** A filesystem of its own, so that nobody else's writes change its free space. */
export async function disk(type, size, folder = scratch(), image = join(scratch(), 'disk')) {
  await run('truncate', '--size', size, image);
  await run(`mkfs.${type}`, '-q', image);
  await run('mount', '-o', 'loop', image, folder);
  return folder;
}

/** Freezing is the only way to ask, so one that was not frozen is thawed again. */
export async function isFrozen(path) {
  const { failed, stderr } = await execa('fsfreeze', ['--freeze', path], { reject: false });
  if (!failed) await run('fsfreeze', '--unfreeze', path);
  return /busy/.test(stderr);
}

export async function mounted(local, { handle }, { block = false, readOnly = false } = {}) {
  const path = join(scratch(), 'mount');
  await local.engine.mounts.mount({ handle, path, usage: { block }, readOnly });
  return { path, unmount: () => local.engine.mounts.unmount({ path }) };
}

export const cloneOf = ({ handle, size }) => ({ origin: { kind: 'volume', handle }, size });

export const leftovers = ({ root }) => ['building', 'trash'].flatMap((name) => fs.readdirSync(join(root, name)));

/** Has the next `cp` that would copy data never finish. Resolves once it has begun. */
export function stallNextCopy(local) {
  const executor = local.engine.resolve(Executor);
  const real = executor.run.bind(executor);
  return new Promise((begun) => {
    const spy = jest.spyOn(executor, 'run').mockImplementation((command, ...rest) => {
      if (command[0] !== 'cp' || command.includes('--reflink=always')) return real(command, ...rest);
      spy.mockRestore();
      begun();
      return real(['sleep', '600'], ...rest);
    });
  });
}
