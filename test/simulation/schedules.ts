import { HEARTBEAT_MS } from '../../packages/sdk/src/cluster/presence.js';
import { onVirtualClock } from './clock.js';
import {
  FALSE_ALARMS,
  INTERVENTIONS,
  LOSSES,
  NODE_FAULTS,
  PARTITIONS,
  SILENCES,
  armFault,
  cutLink,
  injectOne,
} from './faults.js';
import { DEFAULT_GRACE_MS } from './host.js';
import { KUBELET_PORT } from './network.js';
import { wait } from './process.js';
import { UNREACHABLE_MS, World } from './world.js';

/** From a loss to the first write elsewhere, or from the end of the grace period where probes tell nothing. */
const MOVED_WITHIN_MS = 10_000;

/** A controller goes by probes only once it has watched the cluster for the grace period. */
const WARM_UP_MS = DEFAULT_GRACE_MS + 1000;

/** The longest drop of a link that must move nothing, and the second that ARP may take after it. */
const LINK_DROP_MS = 2000 + 1000;

/** Beyond the time for which a stale hold on a healthy node is left alone. */
const SETTLED_WITHIN_MS = 9 * 60_000;

const kubeletOf = (world, workload = world.workloads[0]) =>
  world.kubelets.find(({ host }) => host.node === world.podOf(workload)?.node) ?? world.random.pick(world.kubelets);

const warmUp = ({ random }, isFull) => wait(isFull ? WARM_UP_MS + random.between(0, 3000) : random.between(2000, 8000));

/** What has opted in moves off the node, neither too soon nor too late, and all else stays. */
async function expectFailover(world, { host }, earliestMs, latestMs) {
  const { checker } = world;
  const before = world.workloads.map((workload) => world.podOf(workload));
  await wait(earliestMs);
  if (world.notices.length > 0) checker.fail(`Too soon: ${world.notices[0].message}`);
  await wait(latestMs - earliestMs);
  for (const pod of before) {
    const shouldMove = pod.node === host.node && pod.volumes.every(({ auto }) => auto);
    if (shouldMove && checker.progress.get(pod.name).node === pod.node)
      checker.fail(`${pod.uid} did not move in time.`);
    if (!shouldMove && world.podOf(pod) !== pod) checker.fail(`${pod.uid} was moved.`);
  }
}

async function expectCalm(world, ms) {
  await wait(ms);
  if (world.notices.length > 0) world.checker.fail(`A false alarm: ${world.notices[0].message}`);
}

/** A node that is up falls silent. Without probes it may be moved, and still nothing may be lost. */
async function fallSilent(world, table) {
  await warmUp(world, true);
  injectOne(world, table, kubeletOf(world), world.random.between(5000, 30_000));
  while (world.faults > 0) await world.nextRepair();
  if (world.isOpen) await expectCalm(world, 10_000);
}

/** Each kind of schedule injects its faults, and checks what only it can. */
const KINDS = {
  /** One node is lost. Probes find that out, or else the grace period does. */
  async loss(world) {
    const { explicitGraceMs, network, random } = world;
    const isWarm = random.chance(0.7);
    await warmUp(world, isWarm);
    const lost = kubeletOf(world);
    const graceMs = explicitGraceMs ?? DEFAULT_GRACE_MS;
    const isUnprobed = explicitGraceMs || network.firewalls.has(lost.host.node);
    const latestMs = MOVED_WITHIN_MS + (isWarm && world.isOpen ? 0 : graceMs);
    injectOne(world, LOSSES, lost, latestMs + 1);
    await expectFailover(world, lost, isUnprobed ? graceMs - HEARTBEAT_MS - 500 : LINK_DROP_MS, latestMs);
  },

  /** A node has lost only the API server. If it answers probes, it gets as long as Kubernetes gives it. */
  async isolation(world) {
    const { explicitGraceMs, network } = world;
    await warmUp(world, false);
    const isolated = kubeletOf(world);
    const answers = !explicitGraceMs && !network.firewalls.get(isolated.host.node)?.ports.includes(KUBELET_PORT);
    const dueMs = answers
      ? isolated.renewedAt + UNREACHABLE_MS - performance.now()
      : (explicitGraceMs ?? DEFAULT_GRACE_MS);
    world.inject(`${isolated.host.node} is isolated`, dueMs + MOVED_WITHIN_MS + 1, () => isolated.host.cut.api.begin());
    await expectFailover(world, isolated, dueMs - (answers ? 1 : HEARTBEAT_MS + 500), dueMs + MOVED_WITHIN_MS);
  },

  async falseAlarm(world) {
    const { random } = world;
    await warmUp(world, random.chance(0.3));
    const ms = random.between(1000, 30_000);
    injectOne(world, FALSE_ALARMS, kubeletOf(world), ms);
    await expectCalm(world, ms + 17_000);
  },

  async linkDrop(world) {
    await warmUp(world, true);
    const { host } = world.random.chance(0.8) ? kubeletOf(world) : { host: world.random.pick(world.machines) };
    world.inject(`link dropped (${host.node})`, world.random.between(100, LINK_DROP_MS), cutLink(host));
    await expectCalm(world, 17_000);
  },

  silence: (world) => fallSilent(world, SILENCES),
  partition: (world) => fallSilent(world, PARTITIONS),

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
    if (random.chance(0.3)) await warmUp(world, true);
    for (let left = random.between(1, 4); left > 0; left--) {
      await wait(random.between(0, 12_000));
      const kubelet = random.chance(0.7) ? kubeletOf(world) : random.pick(world.kubelets);
      const table = random.pick([LOSSES, NODE_FAULTS, NODE_FAULTS, FALSE_ALARMS, SILENCES, INTERVENTIONS]);
      if (random.chance(0.4)) armFault(world, kubelet.host, 'node', 20);
      injectOne(world, table, kubelet, random.between(1000, random.chance(0.05) ? 65_000 : 32_000));
    }
  },
};

/** Each kind's share of the seeds. */
const SHARES = {
  loss: 4,
  isolation: 1,
  falseAlarm: 2,
  linkDrop: 1,
  silence: 2,
  partition: 1,
  firstAttachFault: 3,
  chaos: 7,
};
const MIX = Object.entries(SHARES).flatMap(([kind, share]) => Array(share).fill(kind));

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

/** Plays the schedule of one seed on a virtual clock. */
export function simulate(seed, broken) {
  return onVirtualClock(async () => {
    const world = new World(seed, broken);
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
