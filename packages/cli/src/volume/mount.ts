import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { InvalidArgument, NotFound } from '@hawser/sdk';
import type { Connection } from '../client/connection.js';
import { holdersOf } from '../client/holders.js';
import { withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { readPath } from '../paths.js';
import { identify } from './lookup.js';

export interface MountOptions {
  readonly readOnly?: boolean;
  readonly block?: boolean;
  readonly flags?: string;
}

export async function mountVolume(
  driver: Connection,
  text: string,
  where: string,
  options: MountOptions,
): Promise<void> {
  const { admin, callOptions, secrets } = driver;
  const { readOnly, block, flags } = options;
  const path = resolve(where);
  const { handle } = await identify(driver, text, ['volume']);
  const request = { handle, path, readOnly, block, mountFlags: flags === undefined ? [] : [flags], secrets };
  await withProgress(driver, handle, admin.mount(request, callOptions));
  await print(driver.format, { handle, path }, () => printable(`Volume ${text} is mounted at ${path}.`));
}

export async function unmountVolume(driver: Connection, text: string): Promise<void> {
  const path = /^(\.{0,2}|~)\//.test(text) ? resolve(readPath(text)) : await mountPointOf(driver, text);
  await withProgress(driver, path, driver.admin.unmount({ path }, driver.callOptions));
  await print(driver.format, { path }, () => printable(`No volume is mounted at ${path} now.`));
}

/** For a mount that was made by hand, the ledger has its path in place of a pod's UID. */
async function mountPointOf(driver: Connection, text: string): Promise<string> {
  const { admin, callOptions } = driver;
  const { handle } = await identify(driver, text, ['volume']).catch((cause: unknown) => {
    if (!(cause instanceof NotFound && existsSync(text))) throw cause;
    throw new NotFound(`There is no volume "${text}". To unmount the path, write it as "./${text}".`, { cause });
  });
  const [{ node }, { holds }] = await Promise.all([
    admin.describe({}, callOptions),
    admin.listHolds({ handle }, callOptions),
  ]);
  const pods = holdersOf(holds).flatMap((holder) => (holder.node === node ? holder.pods : []));
  const [path, ...others] = pods.filter(({ byHand }) => byHand).map(({ uid }) => uid);
  if (path === undefined) {
    throw new NotFound(`Volume ${text} was not mounted by hand on node ${node}. See "hawser volume show".`);
  }
  if (others.length === 0) return path;
  throw new InvalidArgument(`Volume ${text} is mounted at ${[path, ...others].join(' and ')}. Give one path.`);
}
