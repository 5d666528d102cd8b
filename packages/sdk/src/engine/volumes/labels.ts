import { z } from 'zod';
import type { Snapshot } from '../../contracts/abilities.js';
import type { ForeignHandle } from '../../contracts/takeover.js';
import type { Claim, Labels, Plan } from '../../contracts/volume-manager.js';
import type { BackendTraits } from '../../contracts/traits.js';
import { digest } from '../../util/digest.js';
import { InvalidArgument, Refused } from '../../errors.js';
import { type IoLimits, hasLimits } from '../../host/io-limits.js';
import { type Encryption, foreignEncryption } from '../encryption/encryption.js';
import { TRANSFER_STATES, type TransferMark } from './transfer-mark.js';

/**
 * `blank`: nothing was ever written. `formatting`: mkfs has begun, and nothing else was written. `used`: it may hold
 * data. A volume only moves forwards through these.
 */
export type Contents = 'blank' | 'formatting' | 'used';

/** What the engine keeps on a volume or a snapshot. Having these labels is what makes it Hawser's. */
export interface VolumeMetadata {
  /** As it was requested. */
  readonly name: string;
  /** A digest of the parameters and the origin, which tells a retry from another request with the same name. */
  readonly request: string;
  readonly home: string;
  /** The handle of what it was copied or taken from. */
  readonly origin?: string;
  /** Only where that is a foreign handle, which does not tell. */
  readonly originKind?: ForeignHandle['kind'];
  /** What another driver made it as. That driver may use it at any time, and changes no label. */
  readonly takenOver?: ForeignHandle;
  readonly claim?: Claim;
  readonly contents: Contents;
  readonly fsType?: string;
  readonly mkfsOptions?: readonly string[];
  /** The size past which it is not expanded, in bytes. */
  readonly maxSize?: number;
  readonly pods?: Plan['pods'];
  readonly failover: 'auto' | 'manual';
  readonly recycle: boolean;
  readonly encryption?: Encryption;
  readonly limits?: IoLimits;
  /** How often it is trimmed, and 0 for never. Absent if its class did not say. */
  readonly trimMs?: number;
  /** The id of a snapshot's group. */
  readonly group?: string;
  readonly groupName?: string;
  /** The attempt that made it, where attempts must be told apart. */
  readonly attempt?: string;
  readonly transfer?: TransferMark;
  /** Like `home`, for the node that it was last moved or carried to. A replica of it has this too. */
  readonly movedTo?: string;
}

const FORMAT = '1';

/** Only encrypted volumes have it. A Hawser that knows no encryption refuses them, where it would write plain data to them. */
const ENCRYPTED_FORMAT = '2';
const CIPHER_FORMAT = 'luks2';

/** Only what was taken over has it. An older Hawser would delete that, and leave the other driver's records behind. */
const TAKEN_OVER_FORMAT = '3';

/** A volume has it only during a transfer. An older Hawser would mount it while it is not whole. */
const TRANSFER_FORMAT = '4';
const NO_TRANSFER = 'none';

const LIMIT_LABELS = Object.entries({
  maxReadIops: 'readiops',
  maxWriteIops: 'writeiops',
  maxReadBps: 'readbps',
  maxWriteBps: 'writebps',
}) as [keyof IoLimits, string][];

const MAX_VALUE_LENGTH = 512;

/** Stands in a mark for an id that the server has yet to assign. */
const NEW = 'new';

/** With no `id`, a volume's marks count only once {@link bindingOf} has been added. */
export function labelsOf(metadata: VolumeMetadata, id: string | undefined): Labels {
  const { takenOver, encryption: { key } = {} } = metadata;
  const labels = {
    hawser: formatOf(metadata),
    ...(metadata.transfer && transferLabels(metadata, metadata.transfer)),
    name: encode(metadata.name),
    request: metadata.request,
    home: metadata.home,
    origin: metadata.origin && encode(metadata.origin),
    originkind: metadata.originKind,
    foreign: takenOver && encode(`${takenOver.kind} ${takenOver.driver} ${takenOver.handle}`),
    claim: metadata.claim?.name,
    namespace: metadata.claim?.namespace,
    ...(metadata.contents === 'used' ? {} : contentsLabel('blank', id)),
    ...(metadata.contents === 'formatting' ? contentsLabel('formatting', id) : {}),
    fs: metadata.fsType,
    mkfs: metadata.mkfsOptions && encode(JSON.stringify(metadata.mkfsOptions)),
    max: metadata.maxSize?.toString(),
    pods: metadata.pods,
    failover: metadata.failover === 'auto' && 'auto',
    recycle: metadata.recycle && 'yes',
    encryption: metadata.encryption && CIPHER_FORMAT,
    kms: key && encode(key.provider),
    key: key && !key.foreign && `${key.id}.${markOf(id)}`,
    ...limitLabels(metadata.limits ?? {}),
    trim: metadata.trimMs?.toString(),
    group: metadata.group,
    groupname: metadata.groupName && encode(metadata.groupName),
    attempt: metadata.attempt,
  };
  if ((labels.mkfs?.length ?? 0) > MAX_VALUE_LENGTH) throw new InvalidArgument('The options for mkfs are too long.');
  return Object.fromEntries(Object.entries(labels).flatMap(([key, value]) => (value ? [[key, value]] : [])));
}

/** For a volume that was filled after it was made. */
export function originLabels({ kind, handle }: { kind: ForeignHandle['kind']; handle: string }): Labels {
  return { origin: encode(handle), originkind: kind };
}

/** Sets a transfer's mark, or clears it. */
export function transferLabels(
  metadata: Pick<VolumeMetadata, 'takenOver' | 'encryption'>,
  mark: TransferMark | undefined,
): Labels {
  return {
    hawser: mark ? TRANSFER_FORMAT : formatOf(metadata),
    transfer: mark ? `${mark.state}.${mark.id}` : NO_TRANSFER,
  };
}

function formatOf({ takenOver, encryption }: Pick<VolumeMetadata, 'takenOver' | 'encryption'>): string {
  return takenOver ? TAKEN_OVER_FORMAT : encryption ? ENCRYPTED_FORMAT : FORMAT;
}

/**
 * The mark names the volume's id, so that a copy which inherits the label does not inherit its meaning. `formatting` has
 * a label of its own, which counts only beside the blank mark: a fence does not stop a node from setting labels, and one
 * that wakes after a failover must not undo its successor's `used`.
 */
export function contentsLabel(contents: Contents, id: string | undefined): Labels {
  const named = markOf(id);
  if (contents === 'formatting') return { formatting: named };
  return { contents: contents === 'used' ? contents : `blank.${named}` };
}

/** A label cannot be removed, so 0 stands for no limit. */
export function limitLabels(limits: IoLimits): Labels {
  return Object.fromEntries(
    LIMIT_LABELS.flatMap(([name, label]) => (limits[name] === undefined ? [] : [[label, String(limits[name])]])),
  );
}

/** Returns `undefined` if it has none. */
export function readLimits(labels: Labels): IoLimits | undefined {
  const limits = Object.fromEntries(
    LIMIT_LABELS.flatMap(([name, label]) => (Number(labels[label]) > 0 ? [[name, Number(labels[label])]] : [])),
  );
  return hasLimits(limits) ? limits : undefined;
}

/**
 * The label that a volume still lacks, if its marks were made before it had an id. It is a label of its own, so that
 * one which lands late cannot undo `used`.
 */
export function bindingOf(labels: Labels, id: string): Labels | undefined {
  return labels.contents === `blank.${NEW}` && labels.id === undefined ? { id: digest(id, 24) } : undefined;
}

/** The id for the marks of something new, given what its back end passed to `spec.labels`. */
export function idToMark({ assignedIds, labels }: BackendTraits, given: string): string | undefined {
  // The engine writes the labels that it keeps itself once it knows the id.
  return assignedIds && labels !== 'store' ? undefined : given;
}

/** Whether the labels have a blank mark, even one that names another id. */
export function hasBlankMark({ contents }: Labels): boolean {
  return contents !== undefined && contents !== 'used';
}

/** Returns `undefined` for something that Hawser did not make. */
export function readMetadata(labels: Labels, id: string): VolumeMetadata | undefined {
  if (labels.hawser === undefined) return undefined;
  const takenOver = [TAKEN_OVER_FORMAT, TRANSFER_FORMAT].includes(labels.hawser) ? readForeign(labels) : undefined;
  const isEncrypted = labels.hawser !== FORMAT && labels.encryption === CIPHER_FORMAT;
  const transfer = readTransfer(labels);
  const isKnown =
    [formatOf({ takenOver, encryption: isEncrypted ? {} : undefined }), TRANSFER_FORMAT].includes(labels.hawser) &&
    (isEncrypted || !labels.encryption || labels.hawser === FORMAT) &&
    (transfer !== undefined || (labels.transfer ?? NO_TRANSFER) === NO_TRANSFER);
  if (!isKnown) {
    throw new Refused(
      `${id} was labelled by a newer Hawser (format ${labels.hawser}), and is left alone. Upgrade this one.`,
    );
  }
  const ids = labels.id === digest(id, 24) ? [id, undefined] : [id];
  const isBlank = ids.some((one) => labels.contents === contentsLabel('blank', one).contents);
  const mkfsBegan = ids.some((one) => labels.formatting === contentsLabel('formatting', one).formatting);
  return {
    name: decode(labels.name ?? ''),
    request: labels.request ?? '',
    home: labels.home ?? '',
    origin: labels.origin && decode(labels.origin),
    ...(labels.originkind && { originKind: labels.originkind === 'snapshot' ? 'snapshot' : 'volume' }),
    ...(takenOver && { takenOver }),
    claim: labels.claim && labels.namespace ? { name: labels.claim, namespace: labels.namespace } : undefined,
    contents: isBlank ? (mkfsBegan ? 'formatting' : 'blank') : 'used',
    fsType: labels.fs,
    mkfsOptions: labels.mkfs === undefined ? undefined : z.array(z.string()).parse(JSON.parse(decode(labels.mkfs))),
    maxSize: labels.max === undefined ? undefined : z.coerce.number().parse(labels.max),
    pods: (['one', 'many'] as const).find((pods) => pods === labels.pods),
    failover: labels.failover === 'auto' ? 'auto' : 'manual',
    recycle: labels.recycle === 'yes',
    encryption: isEncrypted ? readEncryption(labels, id, takenOver) : undefined,
    limits: readLimits(labels),
    trimMs: labels.trim === undefined ? undefined : z.coerce.number().parse(labels.trim),
    group: labels.group,
    groupName: labels.groupname && decode(labels.groupname),
    attempt: labels.attempt,
    ...(transfer && { transfer }),
    ...(labels.movedto && { movedTo: labels.movedto }),
  };
}

/** A snapshot cannot be labelled later, and nothing is ever written to one, so its marks need no binding. */
export function readSnapshotMetadata({ labels, ref }: Snapshot): VolumeMetadata | undefined {
  return readMetadata({ ...labels, ...bindingOf(labels, ref) }, ref);
}

function readTransfer({ transfer = '' }: Labels): TransferMark | undefined {
  const [name, id] = transfer.split('.');
  const state = TRANSFER_STATES.find((one) => one === name);
  return state && id ? { state, id } : undefined;
}

function readForeign({ foreign = '' }: Labels): ForeignHandle | undefined {
  const [, kind, driver, handle] = /^(volume|snapshot) (\S+) (.+)$/.exec(decode(foreign)) ?? [];
  return driver && handle ? { kind: kind === 'volume' ? 'volume' : 'snapshot', driver, handle } : undefined;
}

/** Like the blank mark, the key's label names the volume that it was made for. */
function readEncryption({ kms, key = '' }: Labels, id: string, takenOver?: ForeignHandle): Encryption {
  if (takenOver) return foreignEncryption(takenOver, kms && decode(kms));
  const [keyId = '', owner] = key.split('.');
  if (kms === undefined) return {};
  return { key: { provider: decode(kms), id: keyId }, sharesKey: owner !== NEW && owner !== markOf(id) };
}

function markOf(id: string | undefined): string {
  return id === undefined ? NEW : digest(id, 24);
}

function encode(text: string): string {
  return Buffer.from(text).toString('base64url');
}

function decode(value: string): string {
  return Buffer.from(value, 'base64url').toString();
}
