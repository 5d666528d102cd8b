import { describeFreeing } from '@hawser/driver/internal';
import type { Holder, Move, VolumeInfo } from '@hawser/frontend-csi/client';
import { formatSize } from '@hawser/sdk';
import { type Connection, unlessTooOld } from '../client/connection.js';
import { holdersOf, holdersTable } from '../client/holders.js';
import { describeProgress } from '../client/terminal.js';
import { byName, fields, pairs, print, printable, table } from '../output.js';
import { findVolume } from './lookup.js';
import { describePhase, hasEnded } from './move-phases.js';

/** The volumes are worth showing even while a pool is too stuck to be described. */
const POOLS_MS = 5000;

/** Shown only if a volume has a value, and last, so that the other columns stay where scripts expect them. */
const OPTIONAL_COLUMNS: readonly { title: string; cellOf: (volume: VolumeInfo) => string }[] = [
  { title: 'ENCRYPTED', cellOf: ({ encrypted }) => (encrypted ? 'yes' : '') },
  { title: 'LIMITS', cellOf: describeLimits },
];

export async function listVolumes(driver: Connection): Promise<void> {
  const { admin, format, callOptions } = driver;
  const [{ volumes }, { holds }, freeing] = await Promise.all([
    admin.listVolumes({}, callOptions),
    admin.listHolds({}, callOptions),
    format === 'table' ? spaceBeingFreed(driver) : [],
  ]);
  const holders = new Map(holds.flatMap((hold) => hold.holders.map(({ handle }) => [handle, hold.holders] as const)));
  const listed = byName(volumes).map((volume) => ({ ...volume, holders: holders.get(volume.handle) ?? [] }));
  await print(format, listed, () => {
    const extra = OPTIONAL_COLUMNS.filter(({ cellOf }) => listed.some(cellOf));
    const heading = ['NAME', 'SIZE', 'KIND', 'HELD BY', 'CONDITION', 'HANDLE', ...extra.map(({ title }) => title)];
    const rows = listed.map((volume) => [
      volume.name,
      formatSize(volume.size),
      volume.kind,
      volume.holders.map(({ node, state }) => (state === 'held' ? node : `${node} (${state})`)).join(', '),
      volume.problem === undefined ? 'healthy' : 'abnormal',
      volume.handle,
      ...extra.map(({ cellOf }) => cellOf(volume)),
    ]);
    return [table(heading, rows) || 'There are no volumes.', freeing.map(printable).join('\n')];
  });
}

async function spaceBeingFreed({ admin }: Connection): Promise<string[]> {
  const callOptions = { timeoutMs: POOLS_MS };
  try {
    const [{ nodes }, { scope }] = await Promise.all([
      admin.listNodes({}, callOptions),
      admin.describe({}, callOptions),
    ]);
    return describeFreeing(nodes, scope);
  } catch {
    return ['The pools did not say whether space is still being freed. See "hawser node list".'];
  }
}

export async function showVolume(driver: Connection, text: string): Promise<void> {
  const volume = await findVolume(driver, text);
  const { holds } = await driver.admin.listHolds({ handle: volume.handle }, driver.callOptions);
  const [holders, history] = [holdersOf(holds), holds.flatMap((hold) => hold.history)];
  const move = await moveUnderWay(driver, volume);
  await print(driver.format, { ...volume, holders, history, move }, () => [
    fields({
      Name: volume.name,
      Handle: volume.handle,
      Claim: volume.claim && `${volume.claim.namespace}/${volume.claim.name}`,
      Size: formatSize(volume.size),
      Kind: volume.kind,
      Filesystem: volume.fsType,
      Encryption: describeEncryption(volume),
      Limits: describeLimits(volume),
      Node: volume.node,
      Move: move && describeMove(move, holders),
      Origin: volume.origin && `${volume.origin.kind} ${volume.origin.handle}`,
      'Taken over from': volume.takenOverFrom,
      Failover: volume.failover,
      Attributes: pairs(volume.attributes),
      Condition: volume.problem ?? 'healthy',
    }),
    holdersTable(holders, 'node') || 'Nobody holds it.',
    table(
      ['TIME', 'STEP'],
      history.map(({ at, message }) => [at, message]),
    ),
  ]);
}

async function moveUnderWay(
  { admin, callOptions }: Connection,
  { handle, node }: VolumeInfo,
): Promise<Move | undefined> {
  if (node === undefined) return undefined;
  const move = (await admin.getMove({ handle }, callOptions).catch(unlessTooOld))?.move;
  return move && !hasEnded(move) ? move : undefined;
}

function describeMove(move: Move, holders: readonly Holder[]): string {
  return [`to node ${move.to}`, describeProgress(move), describePhase(move, holders)].filter(Boolean).join(', ');
}

/** As the parameters that would set them. */
function describeLimits({ limits = {} }: VolumeInfo): string {
  const texts = Object.entries<number | undefined>({ ...limits }).flatMap(([name, limit]) =>
    limit === undefined ? [] : [`${name}=${name.endsWith('Bps') ? formatSize(limit) : limit}`],
  );
  return texts.join(',');
}

function describeEncryption({ encrypted, attributes, takenOverFrom }: VolumeInfo): string | undefined {
  if (!encrypted) return undefined;
  if (takenOverFrom !== undefined) return `LUKS, as ${takenOverFrom} set it up`;
  const provider = attributes.encryptionKMSID;
  return `LUKS2, with ${provider === undefined ? "a secret's passphrase" : `a key in the key provider "${provider}"`}`;
}
