// The custom resources in which OpenEBS ZFS LocalPV keeps its volumes and snapshots.
import { type KubeClient, type KubeObject, NODES, type Resource, type Stored, keyOf } from '@hawser/kube';
import { type ForeignHandle, Refused } from '@hawser/sdk';
import { removeFinalizers } from '../metadata.js';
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

  /** Its manual offers a finalizer of one's own as a way to keep the data. */
  async checkDeletion(client, foreign, signal) {
    const record = await findRecord(client, foreign, signal);
    const others = record?.metadata.finalizers?.filter((name) => ![FINALIZER, 'foregroundDeletion'].includes(name));
    if (!record || !others?.length) return;
    throw new Refused(
      `${foreign.handle} is not deleted, since the ${record.kind} ${keyOf(record.metadata)} has the finalizer ` +
        `${others.join(' and ')}. Remove that if the data may go.`,
    );
  },

  async deleted(client, foreign, signal) {
    const record = await findRecord(client, foreign, signal);
    if (!record) return;
    const { name, namespace, uid } = record.metadata;
    // First, or a node plugin that still runs would destroy what is kept of a volume for its snapshots, and those too.
    await removeFinalizers(client, RECORDS[foreign.kind], record, [FINALIZER], signal);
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
