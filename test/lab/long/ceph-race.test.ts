import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Mode, Status } from '@hawser/frontend-csi/client';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { type EtcdLab, startEtcd } from '../etcd.js';
import { installCrds } from '../kube-access.js';
import { type CephLab, type KubeLab, LAB_START_MS, install, scratch, startCeph, startKube } from '../labs.js';
import { serve } from '../serve.js';
import { type StorePath, etcdPath, kubePath } from '../shared-stores.js';

const ROUNDS = 200;
const NODES = ['node1', 'node2'];
const volumeCapability = { block: {}, accessMode: { mode: Mode.SINGLE_NODE_MULTI_WRITER } };

let ceph: CephLab, etcd: EtcdLab, kube: KubeLab;

beforeAll(async () => {
  // One installation first, as two cannot run at once.
  await install('kube', 'ceph');
  [kube, etcd, ceph] = await Promise.all([startKube(), startEtcd(), startCeph()]);
  await installCrds(kube);
}, LAB_START_MS);
afterAll(() => Promise.all([ceph, etcd, kube].map((lab) => lab?.stop())));

it.concurrent.each<[string, () => Promise<StorePath>]>([
  ['Kubernetes', () => kubePath(kube)],
  ['etcd', () => etcdPath(etcd)],
])(
  `gives a Ceph volume to exactly one of two nodes, ${ROUNDS} times, on %s`,
  async (name, reach) => {
    const { args, env, link } = await reach();
    const flags = ['--backend', 'ceph', '--set', `configFile=${ceph.configFile}`, ...args];
    const nodes = await Promise.all(NODES.map((node) => serve([...flags, '--node-id', node], { env })));
    try {
      const { volume } = await nodes[0].client.controller.createVolume({
        name,
        capacityRange: { requiredBytes: 2 ** 24 },
        volumeCapabilities: [volumeCapability],
        parameters: { pool: 'rbd' },
      });
      const { volumeId, volumeContext } = volume!;
      const requests = nodes.map(() => ({ volumeId, volumeContext, volumeCapability, stagingTargetPath: scratch() }));
      const wins = [0, 0];
      for (let round = 0; round < ROUNDS; round++) {
        const order = round % 2 ? [1, 0] : [0, 1];
        const outcomes = await Promise.allSettled(order.map((n) => nodes[n].client.node.nodeStageVolume(requests[n])));
        const winner = order[outcomes.findIndex(({ status }) => status === 'fulfilled')];
        expect(outcomes.filter(({ status }) => status === 'rejected')).toMatchObject([
          {
            reason: {
              code: Status.FAILED_PRECONDITION,
              details: expect.stringContaining(`held by node ${NODES[winner]}`),
            },
          },
        ]);
        wins[winner]++;
        await nodes[winner].client.node.nodeUnstageVolume(requests[winner]);
        if (round % 50 === 49) process.stderr.write(`On ${name}, the nodes have won ${wins.join(' and ')} times.\n`);
      }
      expect(wins).not.toContain(0);
      await nodes[0].client.controller.deleteVolume({ volumeId });
    } finally {
      await Promise.all(nodes.map(({ stop }) => stop()));
      link.close();
    }
  },
  600_000,
);

it('moves a volume between machines on etcd, as docs/standalone.md tells', async () => {
  const { args, link } = await etcdPath(etcd);
  const flags = ['--backend', 'ceph', '--set', `configFile=${ceph.configFile}`, ...args];
  const [lost, other] = await Promise.all(['lost', 'other'].map((node) => serve([...flags, '--node-id', node])));
  const [here, there] = [lost, other].map(({ dir }) => join(dir, 'demo'));
  try {
    await lost.hawser('volume', 'create', 'demo', '--size', '64Mi', '-p', 'pool=rbd');
    await lost.hawser('volume', 'mount', 'demo', here);
    writeFileSync(join(here, 'file'), 'kept', { flush: true });
    expect(await other.hawser('volume', 'show', 'demo')).toContain('lost');
    await expect(other.hawser('volume', 'mount', 'demo', there)).rejects.toThrow(/held by node lost/);

    await other.hawser('volume', 'fence', 'demo', '--yes');
    await other.hawser('volume', 'mount', 'demo', there);
    expect(() => writeFileSync(join(here, 'file'), 'late', { flush: true })).toThrow();
    expect(readFileSync(join(there, 'file'), 'utf8')).toBe('kept');
    await lost.hawser('volume', 'unmount', here);
    await other.hawser('volume', 'unmount', there);
  } finally {
    await Promise.all([lost, other].map(({ stop }) => stop()));
    link.close();
  }
});
