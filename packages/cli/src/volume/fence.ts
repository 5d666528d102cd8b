import { InvalidArgument, NotFound, Unsupported } from '@hawser/sdk';
import type { Connection } from '../client/connection.js';
import { usersOf } from '../client/holders.js';
import { confirm, withProgress } from '../client/terminal.js';
import { print, printable } from '../output.js';
import { identify } from './lookup.js';

export interface FenceOptions {
  readonly node?: string;
  readonly reason?: string;
  readonly yes?: boolean;
}

export async function fenceVolume(driver: Connection, text: string, options: FenceOptions): Promise<void> {
  const { admin, callOptions } = driver;
  const { backend, fencing } = await admin.describe({}, callOptions);
  if (fencing === undefined) {
    throw new Unsupported(`The ${backend} back end cannot fence, so a volume stays with its holder. Unmount it there.`);
  }
  // The ledger is asked first: a static volume is in no list, and a lost node may not answer for its volumes.
  let { holds } = await admin.listHolds({ handle: text }, callOptions);
  if (holds.length === 0) {
    const { handle } = await identify(driver, text, ['volume']);
    ({ holds } = await admin.listHolds({ handle }, callOptions));
  }
  const [chosen, ...others] = holds
    .flatMap(({ key, holders }) => holders.map((holder) => ({ key, holder })))
    .filter(({ holder }) => holder.state !== 'fenced' && holder.node === (options.node ?? holder.node));
  if (!chosen) {
    const who = options.node === undefined ? 'Nobody holds' : `Node ${options.node} does not hold`;
    throw new NotFound(`${who} volume ${text}, so there is nothing to fence.`);
  }
  if (others.length > 0) {
    const nodes = [chosen, ...others].map(({ holder }) => holder.node).join(' and ');
    throw new InvalidArgument(`Volume ${text} is held by ${nodes}. Choose one with --node.`);
  }

  const { key, holder } = chosen;
  const { node, handle, token } = holder;
  await confirm(
    `Cut node ${node} off from volume ${text}? Writes will fail for ${usersOf(holder) || 'it'}.`,
    options.yes,
  );
  const reason = options.reason ?? 'asked for with "hawser volume fence"';
  await withProgress(driver, key, admin.fence({ key, token, reason }, callOptions));
  const next =
    fencing === 'client' ? 'Another node may take it.' : 'It can be used again once that node has unmounted it.';
  await print(driver.format, { handle, node }, () =>
    printable(`Node ${node} is fenced off from volume ${text}. ${next}`),
  );
}
