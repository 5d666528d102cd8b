import { dirname, join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { expect } from '@jest/globals';
import { startDriver } from '../../driver.js';
import { flexDriver } from '../../flex-calls.js';
import { eventually } from '../../labs.js';
import { type Kind, MIB, type Site, type Version, type Workload, runOn, startWorkload } from './site.js';

export interface Volume {
  name: string;
  kind: Kind;
  handle: string;
  size: number;
  attributes: Record<string, string>;
}

export interface Origin {
  snapshot?: string;
  volume?: string;
}

export type Deployment = ReturnType<typeof deploy>;
export type Member = Awaited<ReturnType<Deployment['start']>>;
export type Mount = Awaited<ReturnType<Member['mount']>>;

/** kubelet sees to it that its folder is on a shared mount. */
const SHARE_AS_KUBELET =
  'mkdir -p "$0"; findmnt -no PROPAGATION -T "$0" | grep -q shared || mount --bind --make-shared "$0" "$0"';

export const sizeOf = ({ size = 32 * MIB }: Kind) => size;

/** The drivers of one site, and the pods' workload. */
export function deploy(site: Site) {
  const { machine } = site;
  const root = machine.newFolder();
  const workload = startWorkload(machine);
  const running = new Map<string, () => Promise<unknown>>();
  const lines = async (...command: string[]) => String((await runOn(machine)(command)).stdout).split('\n');
  const own = (line: string) => line.startsWith(`${root}/`);
  const mountPoints = async () => (await lines('findmnt', '-rno', 'TARGET')).filter(own);
  return {
    workload,
    /** Starts a driver. One that had this name before leaves it its folders. */
    async start(name: string, version: Version, role: 'all' | 'controller' | 'node' = 'all') {
      const dir = join(root, name);
      const [flexDir, kubeletDir] = [join(dir, 'flex'), join(dir, 'kubelet')];
      await runOn(machine)(['sh', '-ec', SHARE_AS_KUBELET, kubeletDir]);
      await site.prepare?.(version);
      const places = role === 'controller' ? [] : ['--flex-dir', flexDir, '--kubelet-dir', kubeletDir];
      const flags = ['--node-id', name, '--role', role, ...places, ...site.flags(role)];
      const driver = await startDriver(dir, flags, machine.prefix, machine.programs[version]);
      const client = connect(await machine.reach(join(dir, 'csi.sock')));
      const stop = () => driver.stop().finally(client.close);
      running.set(name, stop);
      const flex = flexDriver(runOn(machine), site.backend, flexDir, kubeletDir);
      return {
        name,
        endpoint: driver.endpoint,
        stop,
        ...client,
        ...controllerCalls(client),
        ...nodeCalls(client, flex, kubeletDir, workload),
      };
    },
    /** Space is freed in the background, so this waits. */
    expectNothingLeft: (controller: { admin: Client['admin'] }) =>
      eventually(
        async () => {
          expect({
            ...(await controller.admin.listVolumes()),
            ...(await controller.admin.listSnapshots()),
            ...(await controller.admin.listHolds()),
            stored: await site.stored([...running.keys()].map((name) => join(root, name, 'data'))),
            fences: (await site.fences?.()) ?? [],
            mounts: (await mountPoints()).filter((point) => !point.endsWith('/kubelet')),
            loops: (await lines('losetup', '-nO', 'BACK-FILE')).filter(own),
            // A helper's name is a path in its driver's data folder.
            helpers: (await lines('ps', '-ewwo', 'args=')).filter(own),
          }).toEqual({
            volumes: [],
            snapshots: [],
            holds: [],
            stored: [],
            fences: [],
            mounts: [],
            loops: [],
            helpers: [],
          });
        },
        60_000,
        1000,
      ),
    async stop() {
      await workload.stop();
      await Promise.all([...running.values()].map((stop) => stop()));
      // What a failed test left mounted would hang once its storage system is gone.
      for (const point of (await mountPoints()).reverse()) await runOn(machine)(['umount', point], { reject: false });
    },
  };
}

type Client = ReturnType<typeof connect>;

const capabilityOf = ({ block, fsType }: Kind, mode: Mode = Mode.SINGLE_NODE_MULTI_WRITER) => ({
  ...(block ? { block: {} } : { mount: { fsType } }),
  accessMode: { mode },
});

function controllerCalls({ controller }: Client) {
  return {
    async create(name: string, kind: Kind, { snapshot, volume, node, size = sizeOf(kind) }: Wanted = {}) {
      const { volume: made } = await controller.createVolume({
        name,
        parameters: kind.parameters,
        capacityRange: { requiredBytes: size },
        volumeCapabilities: [capabilityOf(kind)],
        volumeContentSource:
          (snapshot && { snapshot: { snapshotId: snapshot } }) ?? (volume && { volume: { volumeId: volume } }),
        accessibilityRequirements: node && { requisite: [{ segments: { 'hawser.dev/node': node } }] },
      });
      return { name, kind, handle: made.volumeId, size: Number(made.capacityBytes), attributes: made.volumeContext };
    },
    snapshot: async (name: string, { handle }: Volume) =>
      (await controller.createSnapshot({ name, sourceVolumeId: handle })).snapshot.snapshotId,
    async expand({ handle }: Volume, size: number) {
      const grown = await controller.controllerExpandVolume({
        volumeId: handle,
        capacityRange: { requiredBytes: size },
      });
      expect(Number(grown.capacityBytes)).toBe(size);
    },
    remove: ({ handle }: Volume) => controller.deleteVolume({ volumeId: handle }),
    removeSnapshot: (snapshotId: string) => controller.deleteSnapshot({ snapshotId }),
  };
}

type Wanted = Origin & { node?: string; size?: number };

let pods = 0;

/** What kubelet, or a person, asks of a node. A mount is plain data, so that another version can undo it. */
function nodeCalls({ node, admin }: Client, flex: ReturnType<typeof flexDriver>, kubelet: string, workload: Workload) {
  const request = ({ volume, stagingPath, mode, path, pod, readOnly }) => ({
    volumeId: volume.handle,
    volumeContext: { ...volume.attributes, 'csi.storage.k8s.io/pod.uid': pod },
    volumeCapability: capabilityOf(volume.kind, mode),
    stagingTargetPath: stagingPath,
    targetPath: path,
    readonly: readOnly,
  });
  const newPod = (via?: string) => {
    const pod = `pod-${pods++}`;
    return { pod, path: via === 'flex' ? flex.dirOf(pod) : join(kubelet, 'pods', pod, 'mount') };
  };
  const succeeds = async (call: Promise<object>) => expect(await call).toEqual({ status: 'Success' });

  /** Makes the calls for this mount, for the first time or as a retry. */
  async function repeat(mount) {
    const { volume, via, path, pod } = mount;
    const { handle, attributes, kind } = volume;
    await workload.mkdir(dirname(path));
    if (via === 'flex') await succeeds(flex.mount(pod, { ...attributes, ...(!kind.provide && { volumeId: handle }) }));
    else if (via === 'hand') await admin.mount({ handle, attributes, path, block: kind.block });
    else {
      await workload.mkdir(mount.stagingPath);
      await node.nodeStageVolume(request(mount));
      await node.nodePublishVolume(request(mount));
    }
  }

  async function mount(volume: Volume, { via = undefined as Kind['via'], mode = undefined as Mode | undefined } = {}) {
    const place = newPod(via);
    const made = { ...place, volume, via, mode, readOnly: false, stagingPath: join(kubelet, 'staging', place.pod) };
    try {
      await repeat(made);
    } catch (error) {
      // As kubelet does, since the stage may have succeeded where the publish was refused.
      await unmount(made);
      throw error;
    }
    return made;
  }

  async function unmount(mount) {
    if (mount.via === 'flex') await succeeds(flex.unmount(mount.pod));
    else if (mount.via === 'hand') await admin.unmount({ path: mount.path });
    else {
      await node.nodeUnpublishVolume(request(mount));
      await node.nodeUnstageVolume(request(mount));
    }
  }

  return {
    mount,
    repeat,
    unmount,
    /** Another pod, on a volume that is staged. */
    async publish(staged, readOnly = false) {
      const made = { ...staged, ...newPod(), readOnly };
      await workload.mkdir(dirname(made.path));
      await node.nodePublishVolume(request(made));
      return made;
    },
    unpublish: (mount) => node.nodeUnpublishVolume(request(mount)),
    /** Mounts a volume for as long as `work` takes. */
    async using<T>(volume: Volume, work: (path: string) => Promise<T>) {
      const made = await mount(volume);
      try {
        return await work(made.path);
      } finally {
        await unmount(made);
      }
    },
    /** Has a mounted volume take its new size, or say that it will at the next mount. */
    async grow({ volume: { handle, kind, size: before }, path }, size: number) {
      try {
        await node.nodeExpandVolume({ volumeId: handle, volumePath: path, capacityRange: { requiredBytes: size } });
      } catch (error) {
        if (kind.growsLate && /next (mount|attach)|mounted again/.test(error.message)) return;
        throw error;
      }
      if (!kind.unbounded) await eventually(async () => expect(await workload.size(path)).toBeGreaterThan(before));
    },
  };
}
