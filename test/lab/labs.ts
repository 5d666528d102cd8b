import { mkdtempSync, readFileSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';

export const REPO = fileURLToPath(new URL('../..', import.meta.url)).replace(/\/$/, '');

/** The `hawser` command, as `npm run bundle` last built it. */
export const HAWSER = join(REPO, 'packages/cli/bin/hawser.cjs');

/** Takes a release of Ceph, and a command to run on that release's programs. */
export const WITH_CEPH = join(REPO, 'test/lab/with-ceph.sh');

/** The limit for a hook that starts a lab, which on a new machine installs it first. */
export const LAB_START_MS = 20 * 60_000;

const rig = (name: string) => join(REPO, 'test/lab/rigs', `${name}-lab.sh`);

function setting(name: string) {
  const value = process.env[name];
  if (!value)
    throw new Error('Run this through `npm run test:lab` or `npm run bench`, which take the labs down after.');
  return value;
}

/** A new path, under a folder that is removed when the run ends. Nothing exists there yet. */
function labPath(kind: string) {
  return join(setting('HAWSER_LAB_DIR'), `${kind}-${Math.random().toString(36).slice(2, 6)}`);
}

/** A new folder that is unmounted and removed when the run ends. Every lab's machines but the guest see it. */
export function scratch() {
  return mkdtempSync(join(setting('HAWSER_LAB_DIR'), 'scratch-'));
}

/** The path of a program that `install` takes from conda-forge. */
export const cachedProgram = (name: 'prometheus' | 'nomad' | 'actionlint' | 'helm' | 'vault' | 'argocd') =>
  join(setting('HAWSER_LAB_CACHE'), name, 'bin', name);

type Lab =
  | 'host'
  | 'etcd'
  | 'kube'
  | 'ceph'
  | 'ceph18'
  | 'ceph20'
  | 'guest'
  | 'node'
  | 'selinux'
  | 'argocd'
  | 'docker'
  | 'image'
  | 'gpg'
  | 'jq'
  | 'promtool'
  | 'prometheus'
  | 'nomad'
  | 'actionlint'
  | 'arm64'
  | 'helm3'
  | 'tgt'
  | 'vault'
  | 'restic'
  | 'fio';

export async function install(...labs: Lab[]) {
  await execa(join(REPO, 'test/lab/setup.sh'), labs, { stdout: 'inherit', stderr: 'inherit' });
}

export type KubeLab = Awaited<ReturnType<typeof startKube>>;

/** Kubernetes, with the machines `cp`, `node1` and `node2`. Only they can reach its API server. */
export async function startKube(controllerFlags = '--pvclaimbinder-sync-period=1s') {
  await install('kube');
  const dir = labPath('kube');
  await execa(rig('kube'), ['up', dir], { env: { CONTROLLER_FLAGS: controllerFlags } });
  const prefix = (machine: string) => [rig('kube'), 'exec', dir, machine];
  const on = (machine: string, command: string[], options = {}) =>
    execa(rig('kube'), [...prefix(machine).slice(1), ...command], options);
  const kubectl = async (...args: string[]) => (await on('cp', ['kubectl', ...args])).stdout;
  return {
    dir,
    prefix,
    on,
    kubectl,
    apply: (...items: object[]) =>
      on('cp', ['kubectl', 'apply', '-f', '-'], { input: JSON.stringify({ apiVersion: 'v1', kind: 'List', items }) }),
    get: async (...args: string[]) => JSON.parse(await kubectl('get', ...args, '-o', 'json')),
    halt: (node: string) => execa(rig('kube'), ['halt', dir, node]),
    boot: (node: string) => execa(rig('kube'), ['boot', dir, node]),
    restart: (machine: string, daemon: string) => execa(rig('kube'), ['restart', dir, machine, daemon]),
    stop: () => execa(rig('kube'), ['down', dir]),
  };
}

export type CephLab = Awaited<ReturnType<typeof startCeph>>;

/**
 * Ceph, with the pool `rbd` and the filesystem `cephfs`. `prefix` is a command that enters the machine to run it on:
 * for the cluster, `startCeph({ prefix: kube.prefix('cp'), address: '10.77.0.1' })`.
 */
export async function startCeph({ prefix = ['env'], address = '127.0.0.1', env = {} } = {}) {
  await install('ceph');
  const dir = labPath('ceph');
  const configFile = join(dir, 'ceph.conf');
  const run = (command: string[], options = {}) =>
    execa(prefix[0], [...prefix.slice(1), ...command], { env: { CEPH_CONF: configFile, ...env }, ...options });
  await run([rig('ceph'), 'up', dir, address]);
  return {
    dir,
    configFile,
    run,
    /** The names of its daemons of one type, such as `osd.0`. */
    daemons: (type: string) =>
      readdirSync(join(dir, 'run'))
        .filter((file) => file.startsWith(`${type}.`) && file.endsWith('.pid'))
        .map((file) => basename(file, '.pid')),
    pidOf: (daemon: string) => Number(readFileSync(join(dir, 'run', `${daemon}.pid`), 'utf8')),
    revive: (daemon: string) => run([rig('ceph'), 'revive', dir, daemon]),
    stop: () => run([rig('ceph'), 'down', dir]),
  };
}

export type GuestLab = Awaited<ReturnType<typeof startGuest>>;

/**
 * The guest with OpenZFS, LVM and the kernel's network storage. It sees `shared` at the same path, and has a blank /dev/vdb.
 * With `disk: 'arm64'` it is the guest of arm64-lab.sh. `HAWSER_LAB_GUEST` names the state folder of one that is up already, which is then used and left running.
 */
export async function startGuest({ prefix = ['env'], shared = REPO, env = {}, disk = 'guest' as Lab } = {}) {
  const running = process.env.HAWSER_LAB_GUEST;
  const dir = running ?? labPath('guest');
  if (!running) {
    await install(disk);
    const start = [rig('vm'), 'start', join(setting('HAWSER_LAB_CACHE'), disk), shared, dir];
    await execa(prefix[0], [...prefix.slice(1), ...start], { env });
  }
  return {
    dir,
    run: (command: string[], options = {}) => execa(rig('vm'), ['exec', dir, '--', ...command], options),
    stop: async () => void (running ?? (await execa(rig('vm'), ['stop', dir]))),
  };
}

/** Retries `check` until it stops throwing, and returns what it gives. Throws its last error after `limitMs`. */
export async function eventually<T>(check: () => T | Promise<T>, limitMs = 60_000, pauseMs = 250): Promise<T> {
  for (const end = Date.now() + limitMs; ;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > end) throw error;
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
  }
}
