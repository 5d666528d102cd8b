import type { Harness } from './harness.js';

/** Stops every daemon of one type. */
export async function whileStopped({ lab }: Harness, type: string, work: () => Promise<void>) {
  const pids = lab.daemons(type).map(lab.pidOf);
  for (const pid of pids) process.kill(pid, 'SIGSTOP');
  try {
    await work();
  } finally {
    for (const pid of pids) process.kill(pid, 'SIGCONT');
  }
  // With a single OSD, a placement group whose read lease ran out stays laggy until it peers again.
  if (type === 'osd' && pids.length === 1) await lab.run(['ceph', 'osd', 'down', '0']);
}

export async function subvolumeOf({ json }: Harness, name: string) {
  const subvolume = (await json('ceph fs subvolume ls cephfs csi')).find((each) =>
    each.name.startsWith(`${name}-`),
  ).name;
  return { subvolume, ...(await json(`ceph fs subvolume info cephfs ${subvolume} csi`)) };
}
