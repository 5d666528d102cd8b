import { InvalidArgument, type Labels, MAX_REF_LENGTH, Refused, type VolumeSpec, fitsHandle } from '@hawser/sdk';
import { guidOf } from './kstat.js';
import { poolOf } from './names.js';
import { type Parameters, plan } from './parameters.js';

/** The engine's labels. Having it set locally, not inherited or received, is what makes a dataset or snapshot Hawser's. */
export const LABELS = 'dev.hawser:labels';
/** On a volume: the guid of the pool that it was made in. It reveals a replica whose labels were set with `receive -o`. */
export const POOL = 'dev.hawser:pool';
/** On a temporary snapshot. It distinguishes Hawser's own from one that was received, on a dataset that is not Hawser's. */
export const TEMPORARY = 'dev.hawser:scaffold';
/** On a snapshot: its volume's size, which ZFS does not keep for a filesystem. */
export const SIZE = 'dev.hawser:size';
/** On a snapshot: when it was taken, in milliseconds. ZFS's own `creation` would take one more command to read. */
export const TAKEN = 'dev.hawser:taken';
/** On a zvol's clone: the size that it was asked to have. ZFS sets this even if it fails to set `volsize`. */
export const WANTED = 'dev.hawser:wanted';
/** On a fenced volume: what `readonly` was before. */
export const FENCE = 'dev.hawser:fence';
export const INHERITED = 'inherited';
/**
 * On a volume or a snapshot that was taken over: its whole name at that time, so that no copy is mistaken for it. On such
 * a volume that is a tombstone, `DELETED` follows the name.
 */
export const ADOPTED = 'dev.hawser:adopted';
export const DELETED = ' (deleted)';
/** On a volume: `NAMESPACE/NAME` of its claim, for `zfs list -o`. Hawser never reads it. */
const CLAIM = 'dev.hawser:claim';

const FORMAT = '1:';

/** Those with no value are left to ZFS. */
export type Properties = Readonly<Record<string, string | number | undefined>>;

export function assignments(properties: Properties): string[] {
  return Object.entries(properties).flatMap(([name, value]) => (value === undefined ? [] : [`${name}=${value}`]));
}

export function options(properties: Properties): string[] {
  return assignments(properties).flatMap((assignment) => ['-o', assignment]);
}

/** One property holds them all, since ZFS can be asked only for properties by name, or for every one that there is. */
export function formatLabels(labels: Labels): string {
  return FORMAT + assignments(labels).join(',');
}

export function parseLabels(value: string | undefined, owner: string): Labels {
  if (value === undefined) return {};
  if (!value.startsWith(FORMAT)) {
    throw new Refused(`${owner} was labelled by a newer Hawser, and is left alone. Upgrade this one.`);
  }
  const pairs = [...value.slice(FORMAT.length).matchAll(/([^=,]+)=([^,]*)/g)];
  return Object.fromEntries(pairs.map(([, key = '', text = '']) => [key, text]));
}

/** The dataset that a request asks for. */
export interface DatasetSpec {
  readonly name: string;
  readonly isZvol: boolean;
  readonly thick: boolean;
  readonly size: number;
  /** All but a zvol's size and reservation, and what is fixed when the first block is written. */
  readonly properties: Properties;
}

export function datasetSpecOf(spec: VolumeSpec<Parameters>, blockSize = spec.parameters.volblocksize): DatasetSpec {
  const { poolname, compression, dedup, recordsize, quotatype, thinprovision } = spec.parameters;
  const name = `${poolname}/${spec.name}`;
  if (!fitsHandle(name)) {
    throw new InvalidArgument(
      `The name ${name} is longer than the ${MAX_REF_LENGTH} characters that fit into a handle. Use a shorter poolname.`,
    );
  }
  const isZvol = plan(spec.parameters, spec.fsType).kind === 'block';
  // Nothing is written to a temporary restore, so it needs no room.
  const thick = !spec.temporary && (thinprovision === undefined ? isZvol : !thinprovision);
  const size = isZvol ? roundUp(spec.size, blockSize) : spec.size;
  const own = isZvol
    ? // The host must not make devices for the partitions on a user's raw volume.
      { volmode: 'dev' }
    : { mountpoint: 'legacy', recordsize, [quotatype]: size, [RESERVATION[quotatype]]: thick ? size : undefined };
  const properties = {
    [LABELS]: formatLabels(spec.labels(name)),
    [POOL]: guidOf(poolOf(name)),
    [CLAIM]: spec.claim && `${spec.claim.namespace}/${spec.claim.name}`,
    compression,
    dedup,
    ...own,
  };
  return { name, isZvol, thick, size, properties };
}

export const RESERVATION = { quota: 'reservation', refquota: 'refreservation' } as const;

/** `zfs set volsize` refuses a size that is not a whole number of blocks. */
export function roundUp(size: number, blockSize = 1): number {
  return Math.ceil(size / blockSize) * blockSize;
}
