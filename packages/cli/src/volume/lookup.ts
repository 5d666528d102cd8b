import type { SnapshotInfo, VolumeInfo } from '@hawser/frontend-csi/client';
import { InvalidArgument, NotFound } from '@hawser/sdk';
import { closest, distance } from 'fastest-levenshtein';
import type { Connection } from '../client/connection.js';

export type Kind = 'volume' | 'snapshot';

/** The volume or snapshot that a name or a handle on the command line refers to. */
export interface Target {
  readonly kind: Kind;
  readonly handle: string;
}

const HANDLE = /^h([vs])\d+:/;

const LIST_COMMANDS: Readonly<Record<Kind, string>> = {
  volume: 'hawser volume list',
  snapshot: 'hawser volume list --snapshots',
};

/** A handle is not looked up, so that it works even while listing fails. */
export async function identify(driver: Connection, text: string, kinds: readonly Kind[]): Promise<Target> {
  const letter = HANDLE.exec(text)?.[1];
  if (letter !== undefined) {
    const kind = letter === 'v' ? 'volume' : 'snapshot';
    if (kinds.includes(kind)) return { kind, handle: text };
    throw new InvalidArgument(`${text} is a ${kind}'s handle. Give a ${kinds.join(' or ')}.`);
  }
  const lists = kinds.map(async (kind) =>
    (await list(driver, kind)).map(({ name, handle }) => ({ kind, name, handle })),
  );
  const known = (await Promise.all(lists)).flat();
  const [found, ...others] = known.filter(({ name }) => name === text);
  if (!found) throw unknownName(kinds.join(' or '), text, known, ...kinds.map((kind) => LIST_COMMANDS[kind]));
  if (others.length === 0) return found;
  const handles = [found, ...others].map(({ kind, handle }) => `${kind} ${handle}`).join(', ');
  throw new InvalidArgument(`"${text}" names more than one thing (${handles}). Give the handle.`);
}

export async function findVolume(driver: Connection, text: string): Promise<VolumeInfo> {
  const { handle } = await identify(driver, text, ['volume']);
  return driver.admin.getVolume({ handle }, driver.callOptions);
}

export function unknownName(
  noun: string,
  name: string,
  known: readonly { name: string }[],
  ...listCommands: string[]
): NotFound {
  const nearest =
    known.length > 0
      ? closest(
          name,
          known.map((other) => other.name),
        )
      : undefined;
  const isNear = nearest !== undefined && distance(name, nearest) <= Math.max(2, name.length / 4);
  const hint = isNear ? `Did you mean "${nearest}"?` : `See "${listCommands.join('" and "')}".`;
  return new NotFound(`There is no ${noun} "${name}". ${hint}`);
}

async function list({ admin, callOptions }: Connection, kind: Kind): Promise<readonly (VolumeInfo | SnapshotInfo)[]> {
  if (kind === 'volume') return (await admin.listVolumes({}, callOptions)).volumes;
  return (await admin.listSnapshots({}, callOptions)).snapshots;
}
