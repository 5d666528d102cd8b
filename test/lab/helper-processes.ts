import type { KubeLab } from './labs.js';

/** Kills those Ceph helpers of one of the lab's nodes whose command line has `text`. */
export async function killHelpers(kube: KubeLab, node: string, text: string) {
  // A node has a process namespace of its own, and Hawser puts a helper's folder in its argv[0].
  const { stdout } = await kube.on(node, ['ps', '-eww', '-o', 'pid=,args=']);
  const pids = [...stdout.matchAll(/^ *(\d+) \/\S+\/helpers\/\S+\/(?:qemu-storage-daemon|ceph-fuse) .*$/gm)]
    .filter(([line]) => line.includes(text))
    .map(([, pid]) => pid);
  if (pids.length === 0) throw new Error(`No helper on ${node} has "${text}" in its command line:\n${stdout}`);
  await kube.on(node, ['kill', '-KILL', ...pids]);
}
