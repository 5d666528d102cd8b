import { join } from 'node:path';
import { execa } from 'execa';
import { type KubeLab, REPO, eventually } from './labs.js';

export const REAL_NODE = 'node3';

/** Keeps whatever need not run on the emulated node off it. */
export const EMULATED = 'lab/emulated';

/** The part of a pod's spec that puts it there. */
export const placedOn = (node = REAL_NODE) => ({
  nodeSelector: { 'kubernetes.io/hostname': node },
  tolerations: [{ operator: 'Exists' }],
});

export type RealNode = Awaited<ReturnType<typeof startRealNode>>;

/** The other nodes have no kernel modules. With an empty folder of them, the chart's defaults suit all nodes. */
export async function addEmptyModules(kube: KubeLab, nodes = ['node1', 'node2']) {
  const script = `mkdir -p /run/lib/upper/modules /run/lib/work &&
    mount -t overlay overlay -o lowerdir=/usr/lib,upperdir=/run/lib/upper,workdir=/run/lib/work /usr/lib`;
  for (const other of nodes) await kube.on(other, ['sh', '-c', script]);
}

/**
 * Joins the guest to the cluster, with systemd, cgroup v2 and an image, Hawser's by default. `install` has built its disk.
 * A second one has the name `node4`.
 */
export async function startRealNode(kube: KubeLab, archive?: string, { disk = 'node', name = REAL_NODE } = {}) {
  const cache = process.env.HAWSER_LAB_CACHE!;
  const command = [`NODE=${name}`, join(REPO, 'test/lab/rigs/node-lab.sh')];
  const rig = (args: string[], options = {}) => execa('env', [...command, ...args], options);
  const sh = async (script: string, options = {}) =>
    (await rig(['exec', kube.dir, 'bash', '-ec', script], { timeout: 120_000, ...options })).stdout;
  const status = async () => (await kube.get('node', name)).status;
  /** Waits until kubelet reports from another boot than `last`, and is ready. */
  const booted = (last?: string) =>
    eventually(
      async () => {
        const { nodeInfo, conditions } = await status();
        const ready = conditions.find(({ type }) => type === 'Ready');
        if (nodeInfo.bootID === last || ready.status !== 'True') throw new Error(`${name} has not come up.`);
      },
      300_000,
      2000,
    );

  await rig(['start', join(cache, disk), kube.dir, archive ?? join(cache, 'image/hawser.tar')]);
  await booted();
  return {
    name,
    sh,
    prefix: ['env', ...command, 'exec', kube.dir],
    /** Leads a socket on `cp` to the node's of the same path. */
    forward: (socket: string) => rig(['forward', kube.dir, socket, socket]),
    /** Through systemd, or by the reset button, which gives nothing time to stop. */
    async reboot(how: 'clean' | 'reset') {
      const last = (await status()).nodeInfo.bootID;
      await (how === 'reset' ? rig(['reset', kube.dir]) : sh('systemctl --no-block reboot', { reject: false }));
      await booted(last);
    },
    cable: (state: 'up' | 'down') => kube.on('cp', ['ip', 'link', 'set', name, state]),
  };
}
