import type { SnapshotInfo, VolumeInfo } from '@hawser/frontend-csi/client';
import { InvalidArgument, NotFound } from '@hawser/sdk';
import { closest, distance } from 'fastest-levenshtein';
import type { Driver } from '../remote/driver.js';

export type Kind = 'volume' | 'snapshot';

/** What a name or a handle on the command line means. */
export interface Meant {
  readonly kind: Kind;
  readonly handle: string;
}

const HANDLE = /^h([vs])\d+:/;

const LISTERS: Readonly<Record<Kind, string>> = {
  volume: 'hawser volume list',
  snapshot: 'hawser volume list --snapshots',
};

/** A handle is taken at its word, so that it works while listing does not. */
export async function identify(driver: Driver, text: string, kinds: readonly Kind[]): Promise<Meant> {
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
  if (!found) throw unknownName(kinds.join(' or '), text, known, ...kinds.map((kind) => LISTERS[kind]));
  if (others.length === 0) return found;
  const handles = [found, ...others].map(({ kind, handle }) => `${kind} ${handle}`).join(', ');
  throw new InvalidArgument(`"${text}" names more than one thing (${handles}). Give the handle.`);
}

export async function findVolume(driver: Driver, text: string): Promise<VolumeInfo> {
  const { handle } = await identify(driver, text, ['volume']);
  return driver.admin.getVolume({ handle }, driver.limit);
}

export function unknownName(
  noun: string,
  name: string,
  known: readonly { name: string }[],
  ...listers: string[]
): NotFound {
  const nearest =
    known.length > 0
      ? closest(
          name,
          known.map((other) => other.name),
        )
      : undefined;
  const isNear = nearest !== undefined && distance(name, nearest) <= Math.max(2, name.length / 4);
  const hint = isNear ? `Did you mean "${nearest}"?` : `See "${listers.join('" and "')}".`;
  return new NotFound(`There is no ${noun} "${name}". ${hint}`);
}

async function list({ admin, limit }: Driver, kind: Kind): Promise<readonly (VolumeInfo | SnapshotInfo)[]> {
  if (kind === 'volume') return (await admin.listVolumes({}, limit)).volumes;
  return (await admin.listSnapshots({}, limit)).snapshots;
}
