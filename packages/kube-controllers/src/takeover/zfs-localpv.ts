// The custom resources in which OpenEBS ZFS LocalPV keeps its volumes and snapshots.
import { type KubeClient, type KubeObject, NODES, type Resource, type Stored, keyOf } from '@hawser/kube';
import { type ForeignHandle, Refused } from '@hawser/sdk';
import { isMarked } from '../metadata.js';
import type { OldRecords } from './old-records.js';

/** Its definition requires these fields. */
interface ZfsRecord extends KubeObject {
  spec: { capacity: string; ownerNodeID: string; poolName: string };
}

const RECORDS: Readonly<Record<ForeignHandle['kind'], Resource<ZfsRecord>>> = {
  volume: { apiVersion: 'zfs.openebs.io/v1', kind: 'ZFSVolume', plural: 'zfsvolumes' },
  snapshot: { apiVersion: 'zfs.openebs.io/v1', kind: 'ZFSSnapshot', plural: 'zfssnapshots' },
};

const FINALIZER = 'zfs.openebs.io/finalizer';
/** Tells a record whose finalizer Hawser removed from one whose owner did. */
const DELETED = 'hawser.dev/data-deleted';
const VOLUME_LABEL = 'openebs.io/persistent-volume';
const NODE_LABEL = 'openebs.io/nodeid';

/** `VOLUME` or `VOLUME@SNAPSHOT`. Other characters would have a meaning in a field selector. */
const HANDLE = /^([a-z0-9.-]+)(?:@([a-z0-9.-]+))?$/;

export const zfsLocalPvRecords: OldRecords = {
  driver: 'zfs.csi.openebs.io',

  /** Its node plugin sets a zvol to this size, even if that shrinks it. */
  async expanded(client, handle, size, signal) {
    const record = await findRecord(client, { kind: 'volume', handle }, signal);
    if (!record || Number(record.spec.capacity) >= size) return;
    const { resourceVersion } = record.metadata;
    const patch = { metadata: { resourceVersion }, spec: { capacity: String(size) } };
    await client.patch(RECORDS.volume, record.metadata, patch, signal);
  },

  async checkDeletion(client, foreign, signal) {
    const record = await findRecord(client, foreign, signal);
    const reason = record && whyKept(record, foreign.kind);
    if (reason)
      throw new Refused(
        `${foreign.handle} is not deleted, since the ${record.kind} ${keyOf(record.metadata)} ${reason}`,
      );
  },

  async deleted(client, foreign, signal) {
    const record = await findRecord(client, foreign, signal);
    if (!record) return;
    const { name, namespace, uid, resourceVersion, finalizers = [] } = record.metadata;
    // First, or a node plugin that still runs would destroy what is kept of a volume for its snapshots, and those too.
    const released = { finalizers: finalizers.filter((one) => one !== FINALIZER), annotations: { [DELETED]: 'yes' } };
    await client.patch(RECORDS[foreign.kind], record.metadata, { metadata: { ...released, resourceVersion } }, signal);
    await client.delete(RECORDS[foreign.kind], { name, namespace, uid }, signal);
  },

  async locateSnapshot(client, handle, signal) {
    const { spec } = (await findRecord(client, { kind: 'snapshot', handle }, signal)) ?? {};
    if (!spec) return undefined;
    const [node, another] = (await client.list(NODES, {}, signal)).filter(
      ({ metadata }) => (metadata.labels?.[NODE_LABEL] ?? metadata.name) === spec.ownerNodeID,
    );
    return { node: another ? undefined : node?.metadata.name, attributes: { 'openebs.io/poolname': spec.poolName } };
  },
};

/** Its manual offers two ways to keep the data: adding a finalizer, and removing its own from a volume. */
function whyKept(record: Stored<ZfsRecord>, kind: ForeignHandle['kind']): string | undefined {
  if (isMarked(record, DELETED)) return undefined;
  const { finalizers = [] } = record.metadata;
  const others = finalizers.filter((name) => name !== FINALIZER && name !== 'foregroundDeletion');
  if (others.length > 0) return `has the finalizer ${others.join(' and ')}. Remove that if the data may go.`;
  if (kind === 'snapshot' || finalizers.includes(FINALIZER)) return undefined;
  return `lacks the finalizer ${FINALIZER}, so that driver would keep the data. Delete the record if the data may go.`;
}

/** Looks in every namespace, since nothing says in which one that driver was installed. */
async function findRecord(
  client: KubeClient,
  { kind, handle }: Omit<ForeignHandle, 'driver'>,
  signal: AbortSignal,
): Promise<Stored<ZfsRecord> | undefined> {
  const [, volume, snapshot] = HANDLE.exec(handle) ?? [];
  if (volume === undefined || (kind === 'snapshot') !== (snapshot !== undefined)) return undefined;
  const selector = { fieldSelector: `metadata.name=${snapshot ?? volume}` };
  const named = await client.list(RECORDS[kind], selector, signal).catch((error: unknown) => {
    if (error instanceof Refused) return []; // The definitions have been removed.
    throw error;
  });
  const records = named.filter(({ metadata }) => kind === 'volume' || metadata.labels?.[VOLUME_LABEL] === volume);
  if (records.length <= 1) return records[0];
  const names = records.map(({ metadata }) => keyOf(metadata)).join(' and ');
  throw new Refused(`${handle} has more than one ${RECORDS[kind].kind}: ${names}. Remove those that are out of date.`);
}
