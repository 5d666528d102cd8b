import { setTimeout as sleep } from 'node:timers/promises';
import type { Claim, Step } from './claim.js';
import type { Driver } from './driver.js';
import { childrenOf, helpersBelow, signal, until } from './machine.js';
import type { Fault, Scene } from './nemesis.js';
import type { Daemon, Site } from './sites.js';

/** Past Ceph's requests (15 s), etcd's calls and leases (5 and 15 s), a node's silence (10 s) and the time to notice. */
const PAUSE_MS = 24_000;
/** Past two requests in a row, and the 30 s after which the monitor drops a manager. */
const MANAGER_PAUSE_MS = 34_000;
/** How often a rekey runs cryptsetup. */
const REKEY_COMMANDS = 6;

const isCephFs = ({ flavor }: Claim) => 'fsName' in flavor.parameters;
const isRbd = ({ flavor }: Claim) => 'pool' in flavor.parameters;
const driversOf = ({ controllers, nodes }: Site) => [...new Set([...controllers, ...nodes])];

/** Starts steps that need the daemon. */
function aimAt(daemon: string, { workload, random }: Scene) {
  if (!['mgr', 'MDS'].includes(daemon)) return workload.aim(workload.anySteps(3));
  const others = random.shuffle<Step>(['expand', 'snapshot', 'restore', 'clone', 'reschedule']);
  return workload.aim(['renew', ...others], workload.claims.filter(isCephFs));
}

function pause(scene: Scene, target: string, pids: number[], meanwhile: () => Promise<unknown>) {
  return scene.inject(target, async () => {
    const stopped = pids.filter((pid) => pid && signal(pid, 'SIGSTOP'));
    if (stopped.length === 0) return false;
    await meanwhile();
    for (const pid of stopped) signal(pid, 'SIGCONT');
  });
}

function restart(scene: Scene, target: string, daemon: Daemon) {
  return scene.inject(target, async () => {
    await daemon.kill();
    await sleep(scene.random.between(0, 300));
    await daemon.start();
  });
}

export const pauseDaemon = (name: string): Fault => ({
  kind: `pause ${name}`,
  group: ['mgr', 'MDS'].includes(name) ? 'narrow' : 'wide',
  run: (scene) =>
    scene.withOne(scene.site.daemons[name], async (daemon) => {
      await pause(scene, name, [daemon.pid], async () => {
        aimAt(name, scene);
        await sleep((name === 'mgr' ? MANAGER_PAUSE_MS : PAUSE_MS) - 2000);
        // A request that was answered too early may still be carried out on waking, so look before that.
        scene.workload.look();
        await sleep(2000);
      });
      await daemon.recover?.();
    }),
});

export const killDaemon = (name: string): Fault => ({
  kind: `kill ${name}`,
  run: (scene) =>
    scene.withOne(scene.site.daemons[name], async (daemon) => {
      aimAt(name, scene);
      await sleep(scene.random.between(0, 500));
      await restart(scene, name, daemon);
    }),
});

export const killDriver: Fault = {
  kind: 'kill a driver',
  run: (scene) =>
    scene.withOne(driversOf(scene.site), async (driver) => {
      await scene.catchInFlight();
      await restart(scene, driver.name, driver);
    }),
};

const pauseDriverFor = (pauseMs: (scene: Scene) => number) => (scene: Scene) =>
  scene.withOne(driversOf(scene.site), async (driver) => {
    await scene.catchInFlight();
    await pause(scene, driver.name, [driver.pid], () => sleep(pauseMs(scene)));
  });

export const pauseDriver: Fault = { kind: 'pause a driver', group: 'narrow', run: pauseDriverFor(() => PAUSE_MS) };

export const stallDriver: Fault = {
  kind: 'pause a driver briefly',
  run: pauseDriverFor(({ random }) => random.pick([100, 300, 600, 2200])),
};

/** Starts a snapshot or a group, and strikes a node or a controller once a filesystem is being frozen. */
const duringFreeze = (strike: (scene: Scene, driver: Driver) => Promise<unknown>) => (scene: Scene) =>
  scene.withOne(driversOf(scene.site), async (driver) => {
    const { workload, site, random } = scene;
    const isNear = ({ pods }: Claim) => site.controllers.includes(driver) || pods[0]?.node === driver;
    const writers = workload.claims.filter(
      (claim) => claim.flavor.form === 'ext4' && claim.writing && !claim.hasUnread && isNear(claim),
    );
    const aimed = workload.aim(random.oneIn(2) ? ['group', 'snapshot'] : ['snapshot'], writers);
    const isFreezing = () => site.nodes.some((node) => node.isFreezing);
    await until(() => isFreezing() || aimed.every(({ busy }) => !busy), 5000, 2);
    if (isFreezing()) await strike(scene, driver);
  });

export const killDuringFreeze: Fault = {
  kind: 'kill a driver during a freeze',
  run: duringFreeze((scene, driver) => restart(scene, driver.name, driver)),
};

export const pauseDuringFreeze: Fault = {
  kind: 'pause a driver during a freeze',
  group: 'narrow',
  run: duringFreeze((scene, driver) => pause(scene, driver.name, [driver.pid], () => sleep(PAUSE_MS))),
};

export const killDuringRekey: Fault = {
  kind: 'kill a driver during a rekey',
  run: (scene) =>
    scene.withOne(scene.site.controllers, async (driver) => {
      const aimed = scene.workload.aim(['rekey']);
      const isRekeying = () => aimed.some(({ rekeying }) => rekeying);
      await until(() => isRekeying() || aimed.every(({ busy }) => !busy), 30_000);
      // Each step of a rekey is a command, so counting those spreads the kills over it, however slow the machine is.
      const [seen, wanted] = [new Set<number>(), scene.random.between(1, REKEY_COMMANDS)];
      const hasGoneFar = () => childrenOf(driver.pid, 'cryptsetup').some((pid) => seen.add(pid).size >= wanted);
      await until(() => !isRekeying() || hasGoneFar(), 120_000, 10);
      await sleep(scene.random.between(0, 200));
      if (isRekeying()) await restart(scene, driver.name, driver);
    }),
};

export const killDuringMove: Fault = {
  kind: 'kill a driver during a move',
  run: (scene) =>
    scene.withOne(driversOf(scene.site), async (driver) => {
      const [claim] = scene.workload.aim(['move']);
      const phases = ['copying', 'stopping', 'finishing', 'switching', 'cleaning'];
      const wanted = phases.slice(phases.indexOf(scene.random.pick([...phases, 'finishing'])));
      await until(() => !claim?.busy || wanted.includes(claim.movePhase), 10_000, 2);
      await sleep(scene.random.between(0, 50));
      if (claim?.movePhase) await restart(scene, driver.name, driver);
    }),
};

const HELPERS = {
  RBD: { program: 'qemu-storage-daemon', serves: isRbd },
  CephFS: { program: 'ceph-fuse', serves: isCephFs },
};

/** Runs `work` on the helpers of one kind on a node where a pod is writing through one. */
function withHelpers(scene: Scene, type: string, work: (target: string, pids: number[], claims: Claim[]) => unknown) {
  const { program, serves } = HELPERS[type];
  return scene.withWriter(serves, async (_, { node }) => {
    const helpers = helpersBelow(node.dataDir).filter(({ command }) => command.split('\0')[0].endsWith(program));
    const claims = scene.workload.claims.filter((claim) => serves(claim) && claim.pods[0]?.node === node);
    const pids = helpers.map(({ pid }) => pid);
    await scene.withOne([`${program} on ${node.name}`], async (target) => work(target, pids, claims));
  });
}

export const pauseHelpers = (type: keyof typeof HELPERS): Fault => ({
  kind: `pause ${type} helpers`,
  group: 'narrow',
  run: (scene) =>
    withHelpers(scene, type, (target, pids, claims) =>
      pause(scene, target, pids, async () => {
        // Growing is the one step in which a controller and a helper change the same thing.
        scene.workload.aim(['expand', ...scene.workload.anySteps(1)], claims);
        await sleep(PAUSE_MS);
      }),
    ),
});

export const killHelpers = (type: keyof typeof HELPERS): Fault => ({
  kind: `kill ${type} helpers`,
  run: (scene) =>
    withHelpers(scene, type, async (target, pids, claims) => {
      const watched = claims.filter(({ idle }) => idle);
      await scene.inject(target, async () => {
        if (pids.filter((pid) => signal(pid, 'SIGKILL')).length === 0) return false;
        await scene.awaitNotice(watched);
      });
    }),
});
