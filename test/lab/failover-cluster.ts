import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { uptime } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { Acknowledgements, judge, uptimeAt } from './failover-history.js';
import { workload } from './failover-workload.js';
import { installAccounts, installCrds } from './kube-access.js';
import { HAWSER, REPO, eventually, scratch, startCeph, startKube } from './labs.js';
import { freeze } from './processes.js';
import { serve } from './serve.js';

export const TAINT = 'ceph.hawser.dev/fenced';
export const otherThan = (node: string) => (node === 'node1' ? 'node2' : 'node1');

const ONE_STEP = join(REPO, 'test/lab/fixtures/one-step.js');
const FLEX_DIR = '/usr/libexec/kubernetes/kubelet-plugins/volume/exec';

/** Adds or deletes the rules. Both ways, or a node's watches would still bring it news. */
const apiRules = (action: '-A' | '-D') =>
  `iptables -w ${action} INPUT -p tcp --sport 443 -j DROP; iptables -w ${action} OUTPUT -p tcp --dport 443 -j DROP`;

export type FailoverCluster = Awaited<ReturnType<typeof startFailoverCluster>>;

/** Two kubelets and Ceph, with Hawser's controller on `cp` and its agent on each node, under the chart's accounts. */
export async function startFailoverCluster(flags: readonly string[] = []) {
  const kube = await startKube();
  const [ceph, accounts] = await Promise.all([
    startCeph({ prefix: kube.prefix('cp'), address: '10.77.0.1', env: { CEPH_LAB_FS: '0' } }),
    installAccounts(kube),
    installCrds(kube),
    kube.apply({
      apiVersion: 'storage.k8s.io/v1',
      kind: 'CSIDriver',
      metadata: { name: 'ceph.hawser.dev' },
      spec: { attachRequired: false, podInfoOnMount: true },
    }),
  ]);
  const acknowledgements = new Acknowledgements(kube.dir);
  const dirs = { cp: scratch(), node1: scratch(), node2: scratch() };
  const [drivers, everyDriver, handles, repairs, unlogged] = [{}, [], new Map(), new Set(), []];

  const images = new Map<string, string>();

  const flagsOf = (machine: string) => [
    ...['--backend=ceph', `--set=configFile=${ceph.configFile}`, `--node-id=${machine}`],
    ...['--store=kubernetes', '--namespace=hawser', ...flags],
    ...(machine === 'cp'
      ? ['--role=controller', '--work-namespace=hawser-work']
      : ['--role=node', '--kubelet-dir=/var/lib/kubelet', `--flex-dir=${FLEX_DIR}`, '--metrics-address=:9808']),
  ];
  const variablesOf = async (machine: string) => ({
    PATH: `${join(dirs[machine], 'bin')}:${process.env.PATH}`,
    KUBECONFIG: machine === 'cp' ? accounts.controller : await accounts.node(machine),
  });
  const start = async (machine: string) => {
    const place = { prefix: kube.prefix(machine), dir: dirs[machine], env: await variablesOf(machine) };
    drivers[machine] = await serve(flagsOf(machine), place);
    everyDriver.push(drivers[machine]);
  };
  await Promise.all(Object.keys(dirs).map(start));

  /** Returns a function that repairs the fault, once. */
  const fault = (repair: () => unknown) => {
    const once = async () => void (repairs.delete(once) && (await repair()));
    repairs.add(once);
    return once;
  };
  const holders = async (asking = 'cp') =>
    (await drivers[asking].client.admin.listHolds({}, { timeoutMs: 10_000 })).holds.flatMap((hold) => hold.holders);
  const logged = () =>
    everyDriver.flatMap((driver) => [...driver.output().matchAll(/^\{.*\}$/gm)].map(([line]) => JSON.parse(line)));

  /** Waits for `check`, and adds to its failure what Hawser and Kubernetes had to say. */
  const soon = <T>(check: () => T | Promise<T>, limitMs = 60_000, pauseMs = 500) =>
    eventually(check, limitMs, pauseMs).catch(async (error) => {
      const said = Object.entries(drivers).map(([machine, driver]) => `${machine}: ${driver.output().slice(-3000)}`);
      const events = await kube.kubectl('get', 'events', '--field-selector=type=Warning').catch(String);
      throw new Error([error.message, ...said, events.slice(-3000)].join('\n'));
    });

  const cluster = {
    kube,
    ceph,
    drivers,
    holders,
    logged,
    soon,
    acknowledged: (name: string) => acknowledgements.of(name),
    nodeOf: (name: string) => acknowledgements.of(name).at(-1).node,
    handleOf: (name: string) => handles.get(name),
    repairAll: () => Promise.all([...repairs].map((repair) => repair())),

    /** Makes a volume, and a StatefulSet that writes to it. */
    async deploy(name: string, { failover = 'auto', flex = false } = {}) {
      const parameters = ['--parameter', 'pool=rbd', '--parameter', `failover=${failover}`];
      const made = await drivers.cp.hawser('volume', 'create', name, '--size', '32Mi', ...parameters, '-o', 'json');
      handles.set(name, JSON.parse(made).handle);
      await kube.apply(...workload(name, handles.get(name), failover, flex));
    },

    /** For a workload whose volume Hawser did not make. */
    follow(name: string, handle: string, image: string) {
      handles.set(name, handle);
      images.set(name, image);
    },

    /** Runs `work` while only `node` takes pods. */
    async onlyOn(node: string, work: () => Promise<unknown>) {
      await kube.kubectl('cordon', otherThan(node));
      await work().finally(() => kube.kubectl('uncordon', otherThan(node)));
    },

    /** The first acknowledged write on `node` that began after now, or after `since`. */
    writesOn: (name: string, node: string, since = uptime()) => soon(() => acknowledgements.firstOn(name, node, since)),

    /** Waits until the node has dropped what was fenced, and takes pods again. */
    recovered: (node: string) =>
      soon(async () => {
        const fenced = (await holders()).filter((holder) => holder.node === node && holder.state !== 'held');
        const taints = fenced.length > 0 ? fenced : (await kube.get('node', node)).spec.taints;
        if (taints) throw new Error(`${node} has not recovered: ${JSON.stringify(taints)}`);
      }, 90_000),

    async cutLink(node: string) {
      await kube.on('cp', ['ip', 'link', 'set', node, 'down']);
      return fault(() => kube.on('cp', ['ip', 'link', 'set', node, 'up']));
    },

    async cutFromApi(node: string) {
      await kube.on(node, ['sh', '-ec', apiRules('-A')]);
      return fault(() => kube.on(node, ['sh', '-ec', apiRules('-D')]));
    },

    /** Cuts the node from the API server once it has next mapped an image, when it puts a loop device on that. */
    async cutWhileMapping(node: string) {
      const bin = join(dirs[node], 'bin');
      const { stdout: real } = await execa('which', ['losetup']);
      const script = `#!/bin/sh\ncase "$*" in *${dirs[node]}*) rm "$0"; ${apiRules('-A')} ;; esac\nexec ${real} "$@"\n`;
      mkdirSync(bin, { recursive: true });
      writeFileSync(join(bin, 'losetup'), script, { mode: 0o755 });
      return fault(async () => {
        rmSync(bin, { recursive: true });
        await kube.on(node, ['sh', '-ec', apiRules('-D')], { reject: false });
      });
    },

    freeze: async (machine: string, program?: string) => fault(await freeze(kube, machine, program)),

    /** Cuts a node's power. Its repair boots it. */
    async halt(node: string) {
      const loops = (await execa('losetup', ['-nO', 'NAME,BACK-FILE'])).stdout.split('\n');
      await kube.halt(node);
      await drivers[node].stop('SIGKILL');
      // The nodes share the host's devices, which a real power cut would have cleared.
      for (const loop of loops.filter((line) => line.includes(dirs[node])))
        await execa('losetup', ['-d', loop.split(' ')[0]]);
      return fault(() => kube.boot(node).then(() => start(node)));
    },

    /** Runs a controller until it dies just before or just after its first change, and says which change that was. */
    async takeOneStep(when: 'before' | 'after') {
      const env = Object.entries({ ...(await variablesOf('cp')), DIE: when }).map((pair) => pair.join('='));
      const place = ['--endpoint', drivers.cp.endpoint, '--data-dir', join(dirs.cp, 'data')];
      const command = [process.execPath, '--import', ONE_STEP, HAWSER, 'serve', ...place, ...flagsOf('cp')];
      const { all } = await kube.on('cp', ['env', ...env, 'timeout', '90', ...command], { reject: false, all: true });
      return /^died (.+)/m.exec(all)?.[1] ?? `no step: ${all}`;
    },

    /** For a fence that no controller lived to log. */
    noteFence: (name: string, node: string) =>
      unlogged.push({ step: 'fenced', handle: handles.get(name), node, time: new Date().toISOString() }),

    async kill(machine: string) {
      await drivers[machine].stop('SIGKILL');
      return fault(() => start(machine));
    },

    /** Ends a workload, and judges its volume as Ceph has it. */
    async retire(name: string) {
      await kube.kubectl('delete', 'statefulset', name);
      await soon(async () => {
        if ((await holders()).some(({ handle }) => handle === handles.get(name))) throw new Error(`${name} is held.`);
      });
      const listed = (await ceph.run(['rbd', 'ls'])).stdout.split('\n');
      const image = images.get(name) ?? listed.find((candidate) => candidate.includes(name));
      const copy = join(scratch(), 'image');
      await ceph.run(['rbd', 'export', '--no-progress', image, copy]);
      // A volume that was fenced and not mounted since has its latest writes in the journal.
      await execa('e2fsck', ['-y', '-E', 'journal_only', copy], { reject: false });
      const { exitCode } = await execa('e2fsck', ['-fn', copy], { reject: false });
      const { stdout: log } = await execa('debugfs', ['-R', 'cat /log', copy]);
      const fences = [...logged(), ...unlogged]
        .filter(({ step, handle }) => step === 'fenced' && handle === handles.get(name))
        .map(({ node, time }) => ({ node, at: uptimeAt(time) }));
      handles.delete(name);
      return { ...judge(acknowledgements.of(name), log, fences), clean: exitCode === 0, fences: fences.length };
    },

    async stop() {
      await cluster.repairAll();
      // Unmounted while Ceph still answers, so that no loop device outlives the lab.
      await Promise.allSettled([...handles.keys()].map(cluster.retire));
      acknowledgements.stop();
      await Promise.all(Object.values(drivers).map((driver) => driver.stop('SIGKILL')));
      await kube.stop();
    },
  };
  return cluster;
}
