import type { VolumeInfo } from '@hawser/frontend-csi/client';
import { InvalidArgument, NotFound } from '@hawser/sdk';
import { closest, distance } from 'fastest-levenshtein';
import { type Connection, unlessTooOld } from '../client/connection.js';
import { groupsOf } from './groups.js';

export type Kind = 'volume' | 'snapshot' | 'group snapshot';

/** What a name or a handle on the command line refers to. */
export interface Target {
  readonly kind: Kind;
  readonly handle: string;
}

interface Named {
  readonly name: string;
  readonly handle: string;
}

const KINDS: Readonly<Record<string, Kind>> = { v: 'volume', s: 'snapshot', g: 'group snapshot' };

const LIST_COMMANDS: Readonly<Record<Kind, string>> = {
  volume: 'hawser volume list',
  snapshot: 'hawser volume list --snapshots',
  'group snapshot': 'hawser volume list --groups',
};

/** Returns `undefined` for a name. */
export function kindOfHandle(text: string): Kind | undefined {
  return KINDS[/^h([vsg])\d+:/.exec(text)?.[1] ?? ''];
}

/** Asks for a volume by its name. All are listed only if there is none, to find one that was renamed or a near miss. */
export function identify(driver: Connection, text: string, kinds: readonly Kind[]): Promise<Target> {
  return identifier(driver, kinds, async (kind) => {
    const named = kind === 'volume' && text !== '' ? await volumesNamed(driver, text) : [];
    return named.length > 0 ? named : list(driver, kind);
  })(text);
}

/** Lists at most once, for any number of names. A handle is not looked up, so that it works even while listing fails. */
export function identifier(
  driver: Connection,
  kinds: readonly Kind[],
  candidates = (kind: Kind): Promise<readonly Named[]> => list(driver, kind),
): (text: string) => Promise<Target> {
  let listing: Promise<(Named & Target)[][]> | undefined;
  return async (text) => {
    const given = kindOfHandle(text);
    if (given !== undefined) {
      if (kinds.includes(given)) return { kind: given, handle: text };
      throw new InvalidArgument(`${text} is a ${given}'s handle. Give a ${kinds.join(' or ')}.`);
    }
    listing ??= Promise.all(
      kinds.map(async (kind) => (await candidates(kind)).map(({ name, handle }) => ({ kind, name, handle }))),
    );
    const known = (await listing).flat();
    // The handle of a volume that was taken over has another driver's form.
    const [found, ...others] = known.filter(({ name, handle }) => name === text || handle === text);
    if (!found) throw unknownName(kinds.join(' or '), text, known, ...kinds.map((kind) => LIST_COMMANDS[kind]));
    if (others.length === 0) return found;
    const handles = [found, ...others].map(({ kind, handle }) => `${kind} ${handle}`).join(', ');
    throw new InvalidArgument(`"${text}" names more than one thing (${handles}). Give the handle.`);
  };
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

async function volumesNamed({ admin, callOptions }: Connection, name: string): Promise<readonly Named[]> {
  return (await admin.findVolumes({ name }, callOptions).catch(unlessTooOld))?.volumes ?? [];
}

async function list({ admin, callOptions }: Connection, kind: Kind): Promise<readonly Named[]> {
  if (kind === 'volume') return (await admin.listVolumes({}, callOptions)).volumes;
  const { snapshots } = await admin.listSnapshots({}, callOptions);
  return kind === 'snapshot' ? snapshots : groupsOf(snapshots);
}
