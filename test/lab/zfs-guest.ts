import { join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { execa } from 'execa';
import { HAWSER, REPO, eventually, startGuest } from './labs.js';
import { LOCALPV } from './zfs-localpv.js';

export const MIB = 2 ** 20;

/** On the guest's own disk. */
export const GUEST_ENDPOINT = 'unix:///run/hawser/csi.sock';
export const GUEST_FLEX_DIR = '/run/flex';
export const AS_POD = join(REPO, 'test/lab/fixtures/as-pod.sh');
const DATA = '/var/lib/hawser';

export type ZfsGuest = Awaited<ReturnType<typeof startZfsGuest>>;

export interface Wanted {
  size?: number;
  block?: boolean;
  secrets?: Record<string, string>;
  snapshot?: string;
  volume?: string;
}

/** The guest with the pool `tank`, and a way to run `hawser serve` in it whose socket is forwarded to this machine. */
export async function startZfsGuest(how: Parameters<typeof startGuest>[0] = {}) {
  const guest = await startGuest(how);
  const sh = async (script: string, options = {}) => (await guest.run(['bash', '-ec', script], options)).stdout;
  await sh('zpool create -m none tank /dev/vdb');

  const forward = (...how: string[]) =>
    execa('ssh', ['-F', '/dev/null', '-S', join(guest.dir, 'ssh'), '-O', 'forward', ...how, 'root@lab']);
  const connectTo = async (name: string) => {
    const socket = join(guest.dir, name);
    await forward('-L', `${socket}:${new URL(name, GUEST_ENDPOINT).pathname}`);
    return callsOf(connect(`unix://${socket}`));
  };
  const client = await connectTo('csi.sock');
  const asLocalPv = await connectTo(`${LOCALPV}.sock`);

  return {
    ...client,
    /** The same calls, on the socket of `--take-over zfs.csi.openebs.io`. */
    asLocalPv,
    sh,
    dir: guest.dir,
    run: guest.run,
    prefix: [join(REPO, 'test/lab/rigs/vm-lab.sh'), 'exec', guest.dir, '--'],

    /** Leads a port on the guest's loopback to a socket of this machine. */
    reach: (port: number, path: string) => forward('-R', `127.0.0.1:${port}:${path}`),

    async serve(node = 'lab', launcher = 'env', ...more: string[]) {
      const flags = ['--backend', 'zfs', '--endpoint', GUEST_ENDPOINT, '--data-dir', DATA, '--node-id', node, ...more];
      const script = '"$0" node "$@" </dev/null &>>/run/hawser.log & echo $! >/run/hawser.pid';
      await guest.run(['bash', '-c', script, launcher, HAWSER, 'serve', '--flex-dir', GUEST_FLEX_DIR, ...flags]);
      await eventually(() => sh('test -S /run/hawser/csi.sock || { cat /run/hawser.log; exit 1; }'), 120_000, 1000);
      await eventually(() => client.identity.probe());
    },
    /** Stops the driver, and wipes all that it keeps outside ZFS. */
    forget: () =>
      sh(`pid=$(</run/hawser.pid); kill $pid; while [[ -e /proc/$pid ]]; do sleep 0.2; done
        rm -rf --one-file-system ${DATA} /run/hawser`),

    /** The values of some properties, in the order given. */
    get: async (name: string, properties: string) =>
      (await guest.run(['zfs', 'get', '-Hpo', 'value', properties, name])).stdout.split('\n'),
    /** Every dataset and snapshot below this one. */
    below: async (name: string) =>
      (await guest.run(['zfs', 'list', '-Hrt', 'all', '-o', 'name', name])).stdout.split('\n').slice(1),

    async stop() {
      client.close();
      asLocalPv.close();
      await guest.stop();
    },
  };
}

function callsOf(client: ReturnType<typeof connect>) {
  const { controller, admin } = client;
  return {
    ...client,
    /** Returns the volume's handle. */
    async create(name: string, parameters: Record<string, string>, wanted: Wanted = {}) {
      const { size = 32 * MIB, block, secrets, snapshot, volume } = wanted;
      const accessMode = { mode: Mode.SINGLE_NODE_WRITER };
      const created = await controller.createVolume({
        name,
        parameters,
        secrets,
        capacityRange: { requiredBytes: String(size) },
        volumeCapabilities: [block ? { accessMode, block: {} } : { accessMode, mount: {} }],
        volumeContentSource: snapshot
          ? { snapshot: { snapshotId: snapshot } }
          : volume
            ? { volume: { volumeId: volume } }
            : undefined,
      });
      return created.volume!.volumeId;
    },
    snapshot: async (name: string, sourceVolumeId: string) =>
      (await controller.createSnapshot({ name, sourceVolumeId })).snapshot!.snapshotId,
    remove: (volumeId: string) => controller.deleteVolume({ volumeId }),
    removeSnapshot: (snapshotId: string) => controller.deleteSnapshot({ snapshotId }),
    expand: (volumeId: string, size: number) =>
      controller.controllerExpandVolume({ volumeId, capacityRange: { requiredBytes: String(size) } }),

    /** Runs `work` with the volume mounted at the path that it is given. */
    async mounted<T>(request: Parameters<typeof admin.mount>[0], work: (path: string) => Promise<T>) {
      const path = `/mnt/${Math.random().toString(36).slice(2)}`;
      await admin.mount({ ...request, path });
      try {
        return await work(path);
      } finally {
        await admin.unmount({ path });
      }
    },
  };
}
