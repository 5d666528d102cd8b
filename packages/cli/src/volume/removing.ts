import { InvalidArgument, NotFound, Unsupported } from '@hawser/sdk';
import type { Driver } from '../remote/driver.js';
import { usersOf } from '../remote/holders.js';
import { print, printable } from '../remote/output.js';
import { confirm, withProgress } from '../remote/terminal.js';
import { identify } from './naming.js';

export interface FenceOptions {
  readonly node?: string;
  readonly reason?: string;
  readonly yes?: boolean;
}

export async function deleteVolume(
  driver: Driver,
  text: string,
  options: { snapshot?: boolean; yes?: boolean },
): Promise<void> {
  const { controller, limit, secrets } = driver;
  const isSnapshot = options.snapshot === true || /^hs\d+:/.test(text);
  const { kind, handle } = await identify(driver, text, [isSnapshot ? 'snapshot' : 'volume']);
  await confirm(`Delete ${kind} ${text} and all of its data?`, options.yes);
  const deleting = isSnapshot
    ? controller.deleteSnapshot({ snapshotId: handle, secrets }, limit)
    : controller.deleteVolume({ volumeId: handle, secrets }, limit);
  await withProgress(driver, handle, deleting);
  await print(driver.format, { handle }, () => printable(`The ${kind} ${text} is gone.`));
}

export async function fenceVolume(driver: Driver, text: string, options: FenceOptions): Promise<void> {
  const { admin, limit } = driver;
  const { backend, fencing } = await admin.describe({}, limit);
  if (fencing === undefined) {
    throw new Unsupported(`The ${backend} back end cannot fence, so a volume stays with its holder. Unmount it there.`);
  }
  // The ledger comes first: a static volume is in no list, and a lost node may not answer for its volumes.
  let { holds } = await admin.listHolds({ handle: text }, limit);
  if (holds.length === 0) {
    const { handle } = await identify(driver, text, ['volume']);
    ({ holds } = await admin.listHolds({ handle }, limit));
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
  await withProgress(driver, key, admin.fence({ key, token, reason }, limit));
  const next =
    fencing === 'client' ? 'Another node may take it.' : 'It can be used again once that node has unmounted it.';
  await print(driver.format, { handle, node }, () =>
    printable(`Node ${node} is fenced off from volume ${text}. ${next}`),
  );
}
