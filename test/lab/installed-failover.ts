import { readFile } from 'node:fs/promises';
import { uptime } from 'node:os';
import { execa } from 'execa';
import { Acknowledgements, judge, uptimeAt } from './failover-history.js';
import { writerOf } from './failover-workload.js';
import { type Installed, claim, storageClass } from './installed.js';
import { eventually } from './labs.js';

export type InstalledFailover = Awaited<ReturnType<typeof deployFailover>>;

/** Deploys the Ceph back end in an installation that has two controllers, for writers whose volumes may fail over. */
export async function deployFailover(lab: Installed) {
  const { kube } = lab;
  const acknowledgements = new Acknowledgements(kube.dir);
  const soon = <T>(check: () => T | Promise<T>, pauseMs = 500) => eventually(check, 180_000, pauseMs);
  await lab.example('ceph');
  await kube.apply(storageClass('auto', 'ceph.hawser.dev', { pool: 'rbd', failover: 'auto' }));
  await lab.ready('ceph');
  await kube.kubectl('wait', '--for=condition=FailoverReady', 'storagebackend/ceph', '--timeout=90s');

  /** The first acknowledged write on `node` that began after now, or after `since`. */
  const writesOn = (name: string, node: string, since = uptime()) =>
    soon(() => acknowledgements.firstOn(name, node, since));

  /** What the controllers have logged, with each line's time as an uptime. */
  const logged = async () => {
    const logs = await kube.kubectl(
      '-n',
      'hawser',
      'logs',
      '-l',
      'app.kubernetes.io/component=controller',
      '--tail=-1',
    );
    const lines = (logs.match(/^\{.*\}$/gm) ?? []).map((line) => JSON.parse(line));
    return lines.map((line) => ({ ...line, at: uptimeAt(line.time) })).sort((a, b) => a.at - b.at);
  };

  return {
    writesOn,
    logged,
    acknowledged: (name: string) => acknowledgements.of(name),
    stop: () => acknowledgements.stop(),

    /** They start on `node`, and are free to move later. */
    async startWriters(node: string, names: readonly string[]) {
      await kube.kubectl('cordon', '-l', `kubernetes.io/hostname!=${node}`);
      await kube.apply(...names.flatMap((name) => [claim(name, 'auto', {}, '32Mi'), writerOf(name)]));
      for (const name of names) await writesOn(name, node);
      await kube.kubectl('uncordon', '-l', `kubernetes.io/hostname!=${node}`);
    },

    /** Waits until the node has dropped what was fenced, and takes pods again. */
    recovered: (node: string) =>
      soon(async () => {
        const { taints } = (await lab.read(`/api/v1/nodes/${node}`)).spec;
        if (taints) throw new Error(`${node} has not recovered: ${JSON.stringify(taints)}`);
      }, 1000),

    /** Holds a writer's volume to the guarantee. */
    async judge(name: string, lines: Awaited<ReturnType<typeof logged>>) {
      const { spec } = await lab.read(`/api/v1/namespaces/default/persistentvolumeclaims/${name}`);
      const fences = lines.filter(({ step, handle }) => step === 'fenced' && handle.includes(spec.volumeName));
      const acknowledged = acknowledgements.of(name);
      const stored = await soon(() => kube.kubectl('exec', `${name}-0`, '--', 'cat', '/data/log'));
      return { ...judge(acknowledged, stored, fences), acknowledged: acknowledged.length, fences };
    },
  };
}

/** The nodes share the host's loop devices, which a real power cut would have cleared. */
export async function cutPower(lab: Installed, node: string) {
  const { stdout: mounts } = await lab.kube.on(node, ['cat', '/proc/self/mountinfo']);
  const loops = new Set([...mounts.matchAll(/ \/var\/lib\/kubelet\/.* \/dev\/(loop\d+) /g)].map(([, name]) => name));
  await lab.kube.halt(node);
  for (const loop of loops) {
    // This path shows that the file's mount went with the node.
    const file = await readFile(`/sys/block/${loop}/loop/backing_file`, 'utf8').catch(() => undefined);
    if (file === '/\n') await execa('losetup', ['-d', `/dev/${loop}`]);
  }
}
