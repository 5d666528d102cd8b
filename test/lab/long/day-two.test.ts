// What happens to an installation in the months after it: mistakes, drains, lost nodes and a reinstallation.
import { rename } from 'node:fs/promises';
import { uptime } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { commandsIn } from '../../code-blocks.js';
import { Acknowledgements, judge } from '../failover-history.js';
import { writerOf } from '../failover-workload.js';
import { cutPower } from '../installed-failover.js';
import { CHART, type Installed, claim, reporting, startInstalled, storageClass } from '../installed.js';
import { LAB_START_MS, eventually } from '../labs.js';

const NODES = ['node1', 'node2'];
const CONTROLLERS = 'app.kubernetes.io/component=controller,hawser.dev/backend=ceph';
/** A key of the type aes256k. */
const NEWER_KEY = 'AgAAAAAAAAAAACAAq6urq6urq6urq6urq6urq6urq6urq6urq6urq6urq6s=';

let lab: Installed;
let acknowledgements: Acknowledgements;

const noted = reporting(() => lab);
const say = (text: string) => process.stderr.write(`${text}\n`);
const since = (began: number) => `${(uptime() - began).toFixed(1)} s`;
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const inHawser = (...args: string[]) => kubectl('-n', 'hawser', ...args);
const helm = (args: string[], input?: string) => lab.kube.on('cp', ['helm', ...args, '-n', 'hawser'], { input });
const soon = <T>(check: () => T | Promise<T>, limitMs = 90_000) => eventually(check, limitMs, 1000);
const patch = (object: string, change: object) =>
  inHawser('patch', object, '--type=merge', '-p', JSON.stringify(change));
const set = (data: object) => patch('configmap/hawser-operator', { data });
const drain = (node: string) => kubectl('drain', node, '--ignore-daemonsets', '--timeout=90s');
const podsOf = async (selector: string) =>
  (await lab.read(`/api/v1/namespaces/hawser/pods?labelSelector=${selector}`)).items;
const holdersOn = async (node: string) =>
  (await lab.kube.get('volumeholds')).items.flatMap(({ spec }) => spec.holders).filter((it) => it.node === node);

/** Waits for a condition to have that status and message. */
const reports = (backend: string, type: string, status: string, message = /./, limitMs?: number) =>
  soon(async () => {
    const condition = await lab.condition('storagebackends', backend, type);
    expect(condition).toMatchObject({ status, message: expect.stringMatching(message) });
    if (status === 'False') say(`${backend} ${type}: ${condition.message}`);
  }, limitMs);

const writesOn = (name: string, node: string, from = uptime()) =>
  soon(() => acknowledgements.firstOn(name, node, from), 120_000);

async function expectNoWriteLost(name: string) {
  const acknowledged = acknowledgements.of(name);
  const stored = await kubectl('exec', `${name}-0`, '--', 'cat', '/data/log');
  expect(judge(acknowledged, stored, []).lostWrites).toBe(0);
}

/** Starts a writer on a new claim. It is free to move later. */
async function startWriter(name: string, className: string, node: string) {
  const writer = writerOf(name);
  const preference = { matchFields: [{ key: 'metadata.name', operator: 'In', values: [node] }] };
  const nodeAffinity = { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] };
  Object.assign(writer.spec.template.spec, { affinity: { nodeAffinity } });
  await lab.kube.apply(claim(name, className, {}, '32Mi'), writer);
  await writesOn(name, node);
}

/** The blocks of commands in docs/runbooks.md, in its order. */
const STEPS = ['list volumes', 'drain', 'remove drained', 'remove lost', 'give up a volume', 'await the new node'];

async function runbook(step: string, env: Record<string, string>) {
  const commands = commandsIn('runbooks.md', 'Replacing a node')[STEPS.indexOf(step)];
  return (await lab.kube.on('cp', ['timeout', '150', 'sh', '-ec', commands], { env })).stdout;
}

async function addNode(NODE: string) {
  await lab.kube.boot(NODE);
  await soon(() => kubectl('get', 'node', NODE));
  await runbook('await the new node', { NODE });
}

beforeAll(
  noted(async () => {
    lab = await startInstalled({
      controllerFlags: '--pvclaimbinder-sync-period=1s',
      settings: { controllerReplicas: 2 },
    });
    acknowledgements = new Acknowledgements(lab.kube.dir);
    await lab.example('ceph');
    await lab.kube.apply(
      storageClass('auto', 'ceph.hawser.dev', { pool: 'rbd', failover: 'auto' }),
      storageClass('folder', 'local.hawser.dev', { type: 'directory' }, { volumeBindingMode: 'WaitForFirstConsumer' }),
    );
    await lab.ready('ceph');
    // No controller can read this intent, so none finishes it before the tests have looked for it.
    await kubectl('-n', 'hawser-work', 'create', 'configmap', 'intent', '--from-literal=order=newer');
    await kubectl('-n', 'hawser-work', 'label', 'configmap/intent', 'hawser.dev/order=', 'hawser.dev/backend=ceph');
  }),
  LAB_START_MS,
);

afterAll(async () => {
  acknowledgements?.stop();
  await lab?.stop();
}, 120_000);

describe('a StorageBackend gives the cause and the remedy for', () => {
  /** Makes a mistake, and takes it back whatever the test finds. */
  const mistake = (make: () => Promise<unknown>, message: RegExp, undo: () => Promise<unknown>) =>
    noted(async () => {
      await make();
      await reports('ceph', 'Ready', 'False', message, 60_000).finally(undo);
      await lab.ready('ceph');
    });

  it(
    'a kubelet folder that is missing',
    mistake(
      () => set({ kubeletDir: '/var/lib/missing' }),
      /\/var\/lib\/missing is not a directory.*--root-dir/,
      () => set({ kubeletDir: null }),
    ),
  );

  it(
    "a folder that is not kubelet's",
    mistake(
      async () => {
        for (const node of NODES) await lab.kube.on(node, ['mkdir', '-p', '/var/lib/former/pods']);
        await set({ kubeletDir: '/var/lib/former' });
      },
      /kubelet has not looked at the socket in \/var\/lib\/former.*--root-dir/,
      () => set({ kubeletDir: null }),
    ),
  );

  it(
    "a key that the image's Ceph cannot use",
    mistake(
      async () => {
        await inHawser(
          'create',
          'secret',
          'generic',
          'newer',
          '--from-literal=userID=admin',
          `--from-literal=userKey=${NEWER_KEY}`,
        );
        await patch('storagebackend/ceph', { spec: { controllerSecretName: 'newer' } });
      },
      /hawser-ceph-controller.*type aes256k/,
      () => patch('storagebackend/ceph', { spec: { controllerSecretName: 'ceph-controller' } }),
    ),
  );

  it(
    'a work namespace without rights',
    mistake(
      () => set({ workNamespace: 'default' }),
      /no rights in the work namespace "default".*settings.workNamespace/,
      () => set({ workNamespace: null }),
    ),
  );

  it(
    'a missing kernel module',
    noted(async () => {
      await lab.kube.apply({ apiVersion: 'hawser.dev/v1alpha1', kind: 'StorageBackend', metadata: { name: 'zfs' } });
      await reports('zfs', 'Ready', 'False', /hawser-zfs-node.*kernel module.*modprobe zfs/, 60_000).finally(() =>
        kubectl('delete', 'storagebackend/zfs', '--timeout=60s'),
      );
    }),
  );
});

describe('an installation with volumes', () => {
  beforeAll(
    noted(async () => {
      await Promise.all([startWriter('auto', 'auto', 'node1'), startWriter('manual', 'ceph', 'node1')]);
    }),
  );

  it(
    'leaves them alone under a wrong kubelet folder, and says why',
    noted(async () => {
      await lab.kube.on('node1', ['mkdir', '-p', '/var/lib/wrong']);
      const restart = async (kubeletDir: string) => {
        // So that the test chooses the node.
        await set({ kubeletDir, updateStrategy: 'OnDelete' });
        await soon(async () =>
          expect(await inHawser('get', 'ds/hawser-ceph-node', '-o', 'json')).toContain(`"${kubeletDir}"`),
        );
        await inHawser(
          'delete',
          'pod',
          '-l',
          'app.kubernetes.io/component=node',
          '--field-selector=spec.nodeName=node1',
        );
      };
      await restart('/var/lib/wrong');
      await reports('ceph', 'Ready', 'False', /which Hawser cannot see.*--root-dir/, 30_000).finally(async () => {
        await restart('/var/lib/kubelet');
        await set({ kubeletDir: null, updateStrategy: null });
      });
      await lab.ready('ceph');
      await writesOn('auto', 'node1');
      expect((await holdersOn('node1')).map(({ pods }) => pods.length)).toEqual([1, 1]);
    }),
  );

  it(
    'resumes by itself after helm uninstall and helm install',
    noted(async () => {
      const { stdout: values } = await helm(['get', 'values', 'hawser', '-o', 'json']);
      await helm(['uninstall', 'hawser', '--wait']);
      const began = uptime();
      await lab.reinstalling(() => helm(['install', 'hawser', CHART, '-f', '-'], values));

      await startWriter('new', 'ceph', 'node1');
      say(`A new claim was written to ${since(began)} after helm install.`);
      await kubectl('delete', 'statefulset/new', 'pvc/new');
      await lab.ready('ceph');
      await kubectl('-n', 'hawser-work', 'get', 'configmap/intent');
      await writesOn('auto', 'node1');
      expect(new Set(acknowledgements.of('auto').map(({ writer }) => writer)).size).toBe(1);
    }),
  );

  it(
    'fails over once, when both controllers live through it',
    noted(async () => {
      await reports('ceph', 'FailoverReady', 'True');
      const uids = async () => (await podsOf(CONTROLLERS)).map(({ metadata }) => metadata.uid);
      const before = await soon(async () => {
        expect(await uids()).toHaveLength(2);
        return uids();
      });
      // With this effect, the taint evicts no controller.
      const taint = 'node.kubernetes.io/out-of-service=test:NoSchedule';
      await kubectl('taint', 'node', 'node1', taint);
      await Promise.all(['auto', 'manual'].map((name) => writesOn(name, 'node2'))).finally(() =>
        kubectl('taint', 'node', 'node1', `${taint}-`),
      );
      await soon(async () => expect((await lab.kube.get('node', 'node1')).spec.taints).toBeUndefined());
      await expectNoWriteLost('auto');
      expect([await uids(), await holdersOn('node1')]).toEqual([before, []]);
    }),
  );

  it(
    'keeps both kinds of volume when a running node is replaced, by the runbook',
    noted(async () => {
      const NODE = 'node2';
      await lab.kube.apply({
        apiVersion: 'hawser.dev/v1alpha1',
        kind: 'StorageBackend',
        metadata: { name: 'local' },
        spec: { flex: true },
      });
      await lab.ready('local');
      await startWriter('kept', 'folder', NODE);
      expect(await runbook('list volumes', { NODE })).toMatch(/^pvc-\S+ +default +kept +node2$/);

      await runbook('drain', { NODE });
      await lab.kube.halt(NODE);
      await runbook('remove drained', { NODE });
      await addNode(NODE);
      await Promise.all([writesOn('kept', NODE), writesOn('auto', 'node1')]);
      for (const name of ['kept', 'auto']) await expectNoWriteLost(name);
      await kubectl('delete', 'statefulset/kept', 'pvc/kept', '--wait=false');
    }),
  );

  it(
    'says that failover is at risk while a node is drained, and still rolls, to another work namespace',
    noted(async () => {
      await reports('ceph', 'FailoverReady', 'True');
      await drain('node2');
      try {
        await reports('ceph', 'FailoverReady', 'False', /Only node node1.*Uncordon/);
        const [{ metadata }] = (await podsOf(CONTROLLERS)).filter(({ spec }) => spec.nodeName === 'node1');
        const metrics = await kubectl(
          'get',
          '--raw',
          `/api/v1/namespaces/hawser/pods/${metadata.name}:9809/proxy/metrics`,
        );
        expect(metrics).toContain('hawser_controller_nodes{backend="ceph"} 1');
        expect(await inHawser('exec', metadata.name, '--', 'hawser', 'doctor')).toMatch(
          /warning +failover: Only node node1/,
        );

        await helm(['upgrade', 'hawser', CHART, '--reuse-values', '--set', 'settings.workNamespace=other-work']);
        await soon(async () => {
          const intents = await lab.kube.get('configmaps', '-A', '--field-selector=metadata.name=intent');
          expect(intents.items.map(({ metadata }) => metadata.namespace)).toEqual(['other-work']);
        });
        await Promise.all([lab.ready('ceph'), lab.ready('local')]);
        await startWriter('lost', 'folder', 'node1');
      } finally {
        await kubectl('uncordon', 'node2');
      }
    }),
  );

  it(
    "moves a lost node's volume in the usual time after that drain, and reports the loss",
    noted(async () => {
      await reports('ceph', 'FailoverReady', 'True');
      await Promise.all(['auto', 'manual'].map((name) => writesOn(name, 'node1')));
      say(await inHawser('get', 'pods', '-o', 'wide'));
      const began = uptime();
      await cutPower(lab, 'node1');
      const { at } = await writesOn('auto', 'node2');
      say(`The volume was written to again ${(at - began).toFixed(1)} s after its node was lost.`);
      await expectNoWriteLost('auto');

      // The operator's pods were on that node too.
      await reports('ceph', 'FailoverReady', 'False', /Only node node2/, 180_000);
      say(`The StorageBackend said so after ${since(began)}.`);
      await soon(async () => expect((await podsOf(CONTROLLERS)).filter(({ spec }) => !spec.nodeName)).toHaveLength(1));
    }),
  );

  it(
    'gives up a node that is lost for good, by the runbook',
    noted(async () => {
      const NODE = 'node1';
      const [PV] = (await runbook('list volumes', { NODE })).split(' ');
      await runbook('remove lost', { NODE });
      await writesOn('manual', 'node2');
      await expectNoWriteLost('manual');
      await runbook('give up a volume', { PV });
      await soon(async () => expect(await kubectl('get', 'pv', '-o', 'name')).not.toContain(PV));
      await lab.kube.apply(claim('lost', 'folder', {}, '32Mi'));
      await writesOn('lost', 'node2');
    }),
  );

  it(
    'on one node is Ready, rolls to switch a front end off, and can be drained',
    noted(async () => {
      await soon(async () => expect(await podsOf(CONTROLLERS)).toHaveLength(1), 120_000);
      await lab.ready('ceph');
      const flexDrivers = async () =>
        (await lab.kube.on('node2', ['ls', '/usr/libexec/kubernetes/kubelet-plugins/volume/exec'])).stdout;
      expect(await flexDrivers()).toBe('hawser.dev~local');
      await patch('storagebackend/local', { spec: { flex: false } });
      await lab.ready('local');
      expect(await flexDrivers()).toBe('');

      await drain('node2').finally(() => kubectl('uncordon', 'node2'));
      await writesOn('auto', 'node2');
    }),
  );

  // The old machine's fences stay here: a pod mounts its own /proc, so it does not see the boot id that the lab fakes.
  it(
    'gets its second controller back with a new node',
    noted(async () => {
      const dataDir = join(lab.kube.dir, 'node1/lib/hawser');
      await rename(dataDir, `${dataDir}-of-the-old-machine`);
      await addNode('node1');
      await reports('ceph', 'FailoverReady', 'True');
    }),
  );

  it(
    'keeps its driver through a foreground delete, until the volumes are gone',
    noted(async () => {
      const uids = async () => (await podsOf('hawser.dev/backend=ceph')).map(({ metadata }) => metadata.uid);
      const before = await uids();
      await kubectl('delete', 'storagebackend/ceph', '--cascade=foreground', '--wait=false');
      await reports('ceph', 'Ready', 'False', /stays until its PersistentVolumes are deleted/);
      await kubectl('delete', 'csidriver/ceph.hawser.dev');
      await soon(() => kubectl('get', 'csidriver/ceph.hawser.dev'));
      await kubectl('cordon', 'node1');
      await kubectl('delete', 'pod/auto-0');
      await writesOn('auto', 'node2');
      expect(await uids()).toEqual(before);

      await kubectl('delete', 'statefulsets,pvc', '--all', '--timeout=90s');
      await soon(async () =>
        expect(await inHawser('get', 'storagebackends,all,pdb,csidrivers', '-o', 'name')).not.toContain('ceph'),
      );
    }),
  );
});
