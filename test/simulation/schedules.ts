import { FALSE_ALARMS, INTERVENTIONS, NODE_FAULTS, injectOne, armFault } from './faults.js';
import { wait } from './process.js';
import { onVirtualClock } from './timeline.js';
import { World } from './world.js';

const MOVED_WITHIN_MS = 25_000;

/** Beyond the time for which a stale hold on a healthy node is left alone. */
const SETTLED_WITHIN_MS = 9 * 60_000;

const kubeletOf = (world, workload = world.workloads[0]) =>
  world.kubelets.find(({ host }) => host.node === world.podOf(workload)?.node) ?? world.random.pick(world.kubelets);

/** Each kind of schedule injects its faults, and checks what only it can. */
const KINDS = {
  /** One node is lost. What has opted in moves in time, and what has not stays. */
  async loss(world) {
    const { checker, random } = world;
    await wait(random.between(2000, 8000));
    const lost = kubeletOf(world);
    const before = world.workloads.map((workload) => world.podOf(workload));
    injectOne(world, NODE_FAULTS, lost, MOVED_WITHIN_MS + 1);
    await wait(MOVED_WITHIN_MS);
    for (const pod of before) {
      const shouldMove = pod.node === lost.host.node && pod.volumes.every(({ auto }) => auto);
      if (shouldMove && checker.progress.get(pod.name).node === pod.node)
        checker.fail(`${pod.uid} did not move in time.`);
      if (!shouldMove && world.podOf(pod) !== pod) checker.fail(`${pod.uid} was moved.`);
    }
  },

  async falseAlarm(world) {
    const { random } = world;
    await wait(random.between(2000, 8000));
    const ms = random.between(1000, 30_000);
    injectOne(world, FALSE_ALARMS, kubeletOf(world), ms);
    await wait(ms + 17_000);
    if (world.notices.length > 0) world.checker.fail(`A false alarm: ${world.notices[0].message}`);
  },

  /** Something goes wrong at one step of the very first attachment, while the volume is still blank. */
  async firstAttachFault(world) {
    for (const host of world.hosts) armFault(world, host, 'node', 15);
    await wait(2000);
  },

  /** Faults of every kind overlap, from the first attachment on. Anything may move, but nothing may be lost. */
  async chaos(world) {
    const { random } = world;
    for (const host of world.hosts) if (random.chance(0.6)) armFault(world, host, 'node', 22);
    for (const host of world.controllers) if (random.chance(0.6)) armFault(world, host, 'controller', 18);
    for (let left = random.between(1, 4); left > 0; left--) {
      await wait(random.between(0, 12_000));
      const kubelet = random.chance(0.7) ? kubeletOf(world) : random.pick(world.kubelets);
      const table = random.pick([NODE_FAULTS, NODE_FAULTS, FALSE_ALARMS, INTERVENTIONS]);
      if (random.chance(0.4)) armFault(world, kubelet.host, 'node', 20);
      injectOne(world, table, kubelet, random.between(1000, 32_000));
    }
  },
};

const MIX = ['loss', 'falseAlarm', 'firstAttachFault', 'chaos', 'chaos'];

async function settle(world) {
  const limit = performance.now() + SETTLED_WITHIN_MS;
  while (world.whyUnsettled() && performance.now() < limit) await wait(1000);
  if (world.whyUnsettled()) world.checker.fail(`The cluster never settled: ${world.whyUnsettled()}.`);
}

async function play(world, kind) {
  await world.start();
  setInterval(() => world.tick(), 1000);
  await KINDS[kind](world);
  await settle(world);
  // What a late request has done to a volume may show only when it is next attached.
  for (const pod of world.api.values('Pod')) world.api.write('Pod', pod.uid, { ...pod, terminating: true });
  await wait(2000);
  await settle(world);
  world.checker.readBack();
}

/** Plays the schedule of one seed on a virtual clock. Without `fences`, the storage only pretends to fence. */
export function simulate(seed, { fences = true } = {}) {
  return onVirtualClock(async () => {
    const world = new World(seed, fences);
    const kind = MIX[seed % MIX.length];
    await play(world, kind);
    return {
      kind,
      violations: [...world.checker.violations],
      reasons: new Set(world.notices.map(({ reason }) => reason)),
      history: () => world.describe(),
    };
  });
}
