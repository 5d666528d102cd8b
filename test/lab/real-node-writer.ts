// The failover tests' writer on an emulated node, whose logs and clock the host does not share.
import { expect } from '@jest/globals';
import { writerOf } from './failover-workload.js';
import type { KubeLab } from './labs.js';
import { EMULATED, type RealNode } from './real-node.js';

/** It starts on that node, and may go on elsewhere. */
export function writerPreferring(node: string, name: string) {
  const writer = writerOf(name);
  const preference = { matchFields: [{ key: 'metadata.name', operator: 'In', values: [node] }] };
  Object.assign(writer.spec.template.spec, {
    tolerations: [{ key: EMULATED, operator: 'Exists' }],
    affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] } },
  });
  return writer;
}

/** Returns a check for when its next pod runs: the volume has each write that this one acknowledged, and none among the next one's. */
export async function followWriter(kube: KubeLab, node: RealNode, name: string) {
  // kubelet removes the log with the pod.
  const { uid } = (await kube.get('pod', `${name}-0`)).metadata;
  await node.sh(`ln /var/log/pods/default_${name}-0_${uid}/writer/0.log /root/${uid}`);

  return async () => {
    const stored = (await kube.kubectl('exec', `${name}-0`, '--', 'cat', '/data/log')).split('\n');
    const acknowledged = [...(await node.sh(`cat /root/${uid}`)).matchAll(/acknowledged (.+) \S+$/gm)];
    expect(acknowledged).not.toEqual([]);
    expect(stored).toEqual(expect.arrayContaining(acknowledged.map(([, record]) => record)));
    const writers = stored.map((record) => record.split(' ')[1]);
    expect(writers.findLastIndex((one) => one !== writers.at(-1))).toBe(writers.indexOf(writers.at(-1)) - 1);
  };
}
