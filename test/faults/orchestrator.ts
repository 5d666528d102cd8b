import { mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Mode, Status } from '@hawser/frontend-csi/client';
import type { Driver } from './driver.js';
import { type EventOf, type Sharing, now, record } from './history.js';
import { deviceSizeAt, ioMaxFiles, mounts } from './machine.js';
import type { Pod } from './pod.js';
import type { Random } from './random.js';
import type { Flavor, Site } from './sites.js';

export interface Volume {
  name: string;
  flavor: Flavor;
  sharing: Sharing;
  size: number;
  id?: string;
  context?: Record<string, string>;
  /** Its stage Secret. */
  secrets?: Record<string, string>;
  /** Where it can be mounted. */
  nodes?: Driver[];
}

export interface Snapshot {
  name: string;
  of: Volume;
  size: number;
  /** Its volume's at the time, which a restore needs. */
  secrets?: Record<string, string>;
  /** With `freeze: require`. */
  frozen?: boolean;
  group?: Group;
  restored?: boolean;
  id?: string;
}

export interface Group {
  name: string;
  members: Snapshot[];
  /** How many of its members a claim still wants. */
  wanted: number;
  id?: string;
}

type Facts = Partial<EventOf<'call'>>;

const MODES = {
  'one pod': Mode.SINGLE_NODE_SINGLE_WRITER,
  'one node': Mode.SINGLE_NODE_MULTI_WRITER,
  any: Mode.MULTI_NODE_MULTI_WRITER,
};

/** Longer than any pause, so that the driver's own time-outs decide. Some callers give up early. */
const [PATIENT_MS, IMPATIENT_MS] = [45_000, 2000];

export const stagingPath = (volume: Volume, node: Driver) => join(node.kubeletDir, 'plugins', volume.name, 'staging');

/** The source of a mount that a fault puts over another. */
export const COVER = 'cover';
const isMounted = (path: string) => mounts().some((mount) => mount.path === path && mount.source !== COVER);

const capabilityOf = ({ flavor, sharing }: Volume) => ({
  ...(flavor.form === 'raw' ? { block: {} } : { mount: {} }),
  accessMode: { mode: MODES[sharing] },
});

const storedName = (snapshotId: string) => snapshotId.split(/[:/]/).at(-1);

function serviceOf({ client }: Driver, rpc: string) {
  const method = rpc[0].toLowerCase() + rpc.slice(1);
  return [client.node, client.controller, client.groupController, client.admin].find((one) => method in one)[method];
}

/** A recursive mkdir would ask a mount that is already there, which may be stuck. */
function makeFolder(path: string) {
  try {
    mkdirSync(path);
  } catch (error) {
    if (error.code !== 'EEXIST') throw error;
  }
}

/** The CSI calls of kubelet and the sidecars. Each is one attempt, and goes into the history. */
export class Orchestrator {
  /** Why the step under way has not ended yet. */
  obstacle = '';
  private readonly abandoned = new AbortController();

  constructor(
    private readonly site: Site,
    private readonly random: Random,
  ) {}

  /** Ends all retries. */
  abandon() {
    this.abandoned.abort();
  }

  async retry<T>(attempt: () => Promise<T>, tries = Infinity): Promise<T> {
    for (let failures = 1; ; failures++) {
      this.abandoned.signal.throwIfAborted();
      try {
        return await attempt();
      } catch (error) {
        if (failures >= tries) throw error;
        this.obstacle = error.message;
        await sleep(Math.min(50 * 2 ** failures, 1000));
      }
    }
  }

  /** Retries a snapshot or a group. Pods may keep it from being taken, as by a dead mount, so after two such refusals they stop. */
  capture(attempt: () => Promise<void>, stopPods: () => Promise<unknown>) {
    let refusals = 0;
    return this.retry(() =>
      attempt().catch(async (error) => {
        if (/volume|freeze|frozen/i.test(error.cause?.details ?? '') && ++refusals === 2) await stopPods();
        throw error;
      }),
    );
  }

  async wait(what: string, condition: () => unknown) {
    for (this.obstacle = what; !condition(); await sleep(10)) this.abandoned.signal.throwIfAborted();
  }

  async createVolume(volume: Volume, from?: { volume: Volume; snapshot?: Snapshot }) {
    const request = {
      name: volume.name,
      parameters: volume.flavor.parameters,
      capacityRange: { requiredBytes: volume.size },
      volumeCapabilities: [capabilityOf(volume)],
      volumeContentSource:
        from &&
        (from.snapshot ? { snapshot: { snapshotId: from.snapshot.id } } : { volume: { volumeId: from.volume.id } }),
    };
    const { volume: made } = await this.control('CreateVolume', volume, request, {}, (answer) => ({
      size: Math.max(volume.size, Number(answer.volume.capacityBytes)),
    }));
    const home = made.accessibleTopology[0]?.segments['hawser.dev/node'];
    volume.nodes = this.site.nodes.filter(({ name }) => name === (home ?? name));
    [volume.id, volume.context] = [made.volumeId, made.volumeContext];
  }

  deleteVolume(volume: Volume) {
    return this.control('DeleteVolume', volume, { volumeId: volume.id });
  }

  expandVolume(volume: Volume, size: number) {
    const request = { volumeId: volume.id, capacityRange: { requiredBytes: size } };
    return this.control('ControllerExpandVolume', volume, request, {}, (answer) => ({
      size: Math.max(size, Number(answer.capacityBytes)),
    }));
  }

  async createSnapshot(snapshot: Snapshot) {
    const { name, of, frozen } = snapshot;
    const request = { name, sourceVolumeId: of.id, parameters: frozen ? { freeze: 'require' } : {} };
    const made = await this.control('CreateSnapshot', of, request, { snapshot: name, frozen }, (answer) => ({
      stored: storedName(answer.snapshot.snapshotId),
    }));
    snapshot.id = made.snapshot.snapshotId;
  }

  deleteSnapshot({ name, of, id }: Snapshot) {
    return this.control('DeleteSnapshot', of, { snapshotId: id }, { snapshot: name });
  }

  async createGroup(group: Group) {
    const request = { name: group.name, sourceVolumeIds: group.members.map(({ of }) => of.id) };
    const idIn = ({ groupSnapshot }, member: Snapshot) =>
      groupSnapshot.snapshots.find(({ sourceVolumeId }) => sourceVolumeId === member.of.id).snapshotId;
    const made = await this.controlGroup('Create', group, request, (answer, member) => ({
      stored: storedName(idIn(answer, member)),
    }));
    group.id = made.groupSnapshot.groupSnapshotId;
    for (const member of group.members) member.id = idIn(made, member);
  }

  deleteGroup(group: Group) {
    return this.controlGroup('Delete', group, {
      groupSnapshotId: group.id,
      snapshotIds: group.members.map(({ id }) => id),
    });
  }

  async snapshotsOf(volume: Volume): Promise<string[]> {
    const { entries } = await this.control('ListSnapshots', volume, { sourceVolumeId: volume.id });
    return entries.map(({ snapshot }) => snapshot.snapshotId);
  }

  modify(volume: Volume, mutableParameters: Record<string, string>) {
    return this.control('ControllerModifyVolume', volume, { volumeId: volume.id, mutableParameters });
  }

  trim(volume: Volume) {
    return this.control('TrimVolume', volume, { handle: volume.id });
  }

  rekey(volume: Volume) {
    return this.control('RekeyVolume', volume, { handle: volume.id, secrets: volume.secrets });
  }

  moveVolume(volume: Volume, { name: node }: Driver) {
    return this.control('MoveVolume', volume, { handle: volume.id, node });
  }

  async getMove(volume: Volume): Promise<{ id: string; phase: string; problem?: string } | undefined> {
    return (await this.control('GetMove', volume, { handle: volume.id })).move;
  }

  cancelMove(volume: Volume) {
    return this.control('CancelMove', volume, { handle: volume.id });
  }

  stage(volume: Volume, node: Driver) {
    const path = stagingPath(volume, node);
    [dirname(path), path].forEach(makeFolder);
    return this.call(node, 'NodeStageVolume', volume, { ...this.usage(volume, node), secrets: volume.secrets });
  }

  unstage(volume: Volume, node: Driver) {
    const path = stagingPath(volume, node);
    const request = { volumeId: volume.id, stagingTargetPath: path };
    return this.call(node, 'NodeUnstageVolume', volume, request, {}, () => ({ mounted: isMounted(path) }));
  }

  publish(volume: Volume, { node, name, folder, path }: Pod) {
    makeFolder(folder);
    const volumeContext = { ...volume.context, 'csi.storage.k8s.io/pod.uid': name };
    const request = { ...this.usage(volume, node), volumeContext, targetPath: path };
    return this.call(node, 'NodePublishVolume', volume, request, { pod: name }, () => ({ mounted: isMounted(path) }));
  }

  unpublish(volume: Volume, { node, name, path }: Pod) {
    const request = { volumeId: volume.id, targetPath: path };
    return this.call(node, 'NodeUnpublishVolume', volume, request, { pod: name }, () => ({ mounted: isMounted(path) }));
  }

  expandOnNode(volume: Volume, { node, name, path }: Pod, size: number) {
    const request = { ...this.usage(volume, node), volumePath: path, capacityRange: { requiredBytes: size } };
    return this.call(node, 'NodeExpandVolume', volume, request, { pod: name, size }, () => ({
      deviceSize: volume.flavor.form === 'raw' ? deviceSizeAt(path) : undefined,
    }));
  }

  async stats(volume: Volume, pod: Pod) {
    const request = { volumeId: volume.id, volumePath: pod.path };
    await this.call(pod.node, 'NodeGetVolumeStats', volume, request, { pod: pod.name }, ({ volumeCondition }) => {
      // Without cgroup v2 that is true of each volume with limits, and must not pass for the report of a fault.
      const isOnlyUnlimited = /limits are not enforced/.test(volumeCondition.message) && ioMaxFiles().length === 0;
      pod.abnormal = volumeCondition.abnormal && !isOnlyUnlimited;
      return { abnormal: pod.abnormal, error: pod.abnormal ? volumeCondition.message : undefined };
    });
  }

  private usage(volume: Volume, node: Driver) {
    return {
      volumeId: volume.id,
      volumeContext: volume.context,
      volumeCapability: capabilityOf(volume),
      stagingTargetPath: stagingPath(volume, node),
    };
  }

  private control(rpc: string, volume: Volume, request: object, facts?: Facts, learn?: (answer) => Facts) {
    return this.call(this.random.pick(this.site.controllers), rpc, volume, request, facts, learn);
  }

  private controlGroup(verb: string, { name, members }: Group, request: object, learn?) {
    const subjects = members.map((member) => ({
      facts: {
        rpc: `${verb}Snapshot`,
        volume: member.of.name,
        snapshot: member.name,
        group: name,
        frozen: member.frozen,
      },
      learn: (answer) => learn?.(answer, member),
    }));
    return this.send(this.random.pick(this.site.controllers), `${verb}VolumeGroupSnapshot`, request, subjects);
  }

  private call(driver: Driver, rpc: string, volume: Volume, request: object, facts?: Facts, learn?) {
    return this.send(driver, rpc, request, [{ facts: { ...facts, rpc, volume: volume.name }, learn }]);
  }

  private async send(driver: Driver, rpc: string, request: object, subjects: { facts; learn? }[]) {
    const isImpatient = rpc !== 'NodeGetVolumeStats' && this.random.oneIn(8);
    const timeoutMs = (isImpatient ? IMPATIENT_MS : PATIENT_MS) * (this.site.slowness ?? 1);
    const { resets } = driver;
    const about = { driver: driver.name, start: now() };
    try {
      const answer = await serviceOf(driver, rpc)(request, { timeoutMs });
      if (driver.resets !== resets) throw new Error('The node was reset before the answer was read.');
      for (const { facts, learn } of subjects) record('call', { ...facts, ...about, ok: true, ...learn?.(answer) });
      return answer;
    } catch (cause) {
      const error = `${Status[cause.code] ?? 'LOST'} ${cause.details ?? cause.message}`;
      for (const { facts } of subjects) record('call', { ...facts, ...about, ok: false, error });
      throw new Error(`${rpc}: ${error}`, { cause });
    }
  }
}
