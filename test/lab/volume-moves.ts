import { expect } from '@jest/globals';
import { Acknowledgements, judge } from './failover-history.js';
import { writerOf } from './failover-workload.js';
import { type Installed, claim } from './installed.js';
import { eventually } from './labs.js';

export function volumeMove(claimName: string, node: string, name = claimName) {
  return { apiVersion: 'hawser.dev/v1alpha1', kind: 'VolumeMove', metadata: { name }, spec: { claimName, node } };
}

/** A StatefulSet that writes to a local claim of its name. */
export const localWriter = (name: string) => [claim(name, 'local', {}, '32Mi'), writerOf(name)];

export async function completes(lab: Installed, ...names: string[]) {
  const moves = names.map((name) => `volumemove/${name}`);
  await lab.kube.kubectl('wait', '--for=condition=Complete', ...moves, '--timeout=120s').catch(async (cause) => {
    throw new Error(await lab.kube.kubectl('get', ...moves), { cause });
  });
}

/** Moves the volume of such a writer to the other node, and checks its writes, its claim and its PV. */
export async function moveUnderWriter(lab: Installed, name: string) {
  const { kube } = lab;
  const acknowledgements = new Acknowledgements(kube.dir);
  const writes = (isWanted: (node: string) => boolean) =>
    eventually(() => {
      const found = acknowledgements.of(name).filter(({ node }) => isWanted(node));
      expect(found.length).toBeGreaterThan(2);
      return found;
    }, 100_000);
  try {
    const [{ node: from }] = await writes(() => true);
    const to = from === 'node1' ? 'node2' : 'node1';
    const { metadata, spec } = await kube.get('pvc', name);
    await kube.kubectl('label', 'pv', spec.volumeName, 'team=storage');
    const old = await kube.get('pv', spec.volumeName);

    await kube.apply(volumeMove(name, to));
    await completes(lab, name);
    const [first] = await writes((node) => node === to);
    const last = (await writes((node) => node === from)).at(-1);
    process.stderr.write(`The writer paused for ${(first.at - last.at).toFixed(1)} s.\n`);
    const acknowledged = acknowledgements.of(name);
    const log = await kube.kubectl('exec', `${name}-0`, '--', 'cat', '/data/log');
    expect(judge(acknowledged, log, []).lostWrites).toBe(0);

    const [now, volume, move] = (await kube.get(`pvc/${name}`, `pv/${spec.volumeName}`, `volumemove/${name}`)).items;
    expect(now).toMatchObject({ metadata: { uid: metadata.uid }, spec, status: { phase: 'Bound' } });
    expect(now.metadata.annotations['volume.kubernetes.io/selected-node']).toBe(to);
    const kept = ({ metadata: { labels, annotations, finalizers } }) => [labels, annotations, finalizers];
    expect(kept(volume)).toEqual(kept(old));
    expect(volume.spec).toEqual({
      ...old.spec,
      nodeAffinity: JSON.parse(JSON.stringify(old.spec.nodeAffinity).replace(from, to)),
    });
    expect(move.status).toMatchObject({ phase: 'Succeeded', from });
    return volume;
  } finally {
    acknowledgements.stop();
  }
}
