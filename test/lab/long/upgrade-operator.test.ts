// The released operator runs drivers under writers, and Helm upgrades it by the commands of docs/kubernetes.md.
import { createHash } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { parse } from 'yaml';
import { codeBlocks, commandsIn } from '../../code-blocks.js';
import { IMAGES, building, whileServing } from '../image-building.js';
import { CHART, IMAGE, type Installed, claim, pod, reporting, startInstalled, storageClass } from '../installed.js';
import { HAWSER, LAB_START_MS, cachedProgram, eventually, install, scratch } from '../labs.js';
import { EMULATED, REAL_NODE, type RealNode, startRealNode } from '../real-node.js';
import { RELEASE, buildRelease } from '../release.js';

const RELEASED_IMAGE = 'localhost/hawser:released';
const ACME_IMAGE = 'localhost/hawser:acme';
const NODES = ['node1', 'node2'];
const CLUSTERS = [{ clusterID: 'main', monitors: ['10.77.0.1:3300'] }];
const TOLERATIONS = [{ key: EMULATED, operator: 'Exists' }];

const BACKENDS = { local: { flex: true }, ceph: { flex: true, secretName: 'ceph' } };
const ZFS_BACKEND = {
  zfs: { placement: { node: { nodeSelector: { 'kubernetes.io/hostname': REAL_NODE }, tolerations: TOLERATIONS } } },
};

/** Each names a class, its claim and that claim's pod. Only the real node can grow a mounted ext4, which is the default. */
const WRITERS = {
  local: { node: 'node1', driver: 'local.hawser.dev' },
  'local-xfs': { node: 'node2', driver: 'local.hawser.dev', parameters: { fstype: 'xfs' }, grows: true },
  rbd: { node: 'node2', driver: 'ceph.hawser.dev', parameters: { pool: 'rbd' } },
  'rbd-xfs': { node: 'node1', driver: 'ceph.hawser.dev', parameters: { pool: 'rbd', fstype: 'xfs' }, grows: true },
};
/** These do not depend on Helm's version, and ZFS needs the slow real node. So only the `full` pass has them. */
const MORE_WRITERS = {
  'local-flex': { node: 'node1', driver: 'hawser.dev/local' },
  'rbd-flex': { node: 'node2', driver: 'hawser.dev/ceph', parameters: { pool: 'rbd' } },
  cephfs: { node: 'node1', driver: 'ceph.hawser.dev', parameters: { fsName: 'cephfs' }, grows: true },
  dataset: { node: REAL_NODE, driver: 'zfs.hawser.dev', parameters: { poolname: 'tank', fstype: 'zfs' }, grows: true },
  zvol: { node: REAL_NODE, driver: 'zfs.hawser.dev', parameters: { poolname: 'tank' }, grows: true },
};
/** These keep their first pods to the end. */
const STAYING = ['local-xfs', 'rbd-xfs'];

let lab: Installed;

const say = (text: string) => process.stderr.write(`[${process.uptime().toFixed(0)} s] ${text}\n`);
const soon = <T>(check: () => T | Promise<T>, limitMs = 60_000) => eventually(check, limitMs, 1000);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const sh = (name: string, script: string) => kubectl('exec', name, '--', 'sh', '-c', script);
const running = (...pods: string[]) => kubectl('wait', '--for=condition=Ready', 'pod', ...pods, '--timeout=120s');
const volumeOf = async (name: string) =>
  (await lab.read(`/api/v1/namespaces/default/persistentvolumeclaims/${name}`)).spec.volumeName;
const holders = async () => (await lab.kube.get('volumeholds')).items.flatMap(({ spec }) => spec.holders);
const hawserPods = async () => (await lab.read('/api/v1/namespaces/hawser/pods')).items;
const podsOf = async (prefix: string) =>
  (await hawserPods()).filter(({ metadata }) => metadata.name.startsWith(`hawser-${prefix}-`));
const controllerNodes = async (backend: string) =>
  (await podsOf(`${backend}-controller`)).map(({ spec }) => spec.nodeName).sort();

/** Reads the image that an image-lab.sh has left in `cache`, and returns its id. */
const pull = async (cache: string) =>
  (await building('buildah', ['pull', '--quiet', `docker-archive:${join(cache, 'hawser.tar')}`])).stdout;

async function moveToNodes(image: string, name = image) {
  const archive = join(scratch(), 'image.tar');
  await building('buildah', ['push', '--quiet', image, `docker-archive:${archive}:${name}`]);
  await building('buildah', ['rmi', image]);
  await Promise.all(NODES.map((node) => lab.kube.on(node, ['ctr', '-n', 'k8s.io', 'images', 'import', archive])));
  say(`The nodes have ${name}.`);
}

/** The release's own script builds it once, on Debian 12. So its helpers are an older Ceph's and QEMU's than today's. */
async function loadReleasedImage() {
  const cache = `${RELEASE}-image`;
  await execa(join(RELEASE, 'test/lab/rigs/image-lab.sh'), [cache]);
  await moveToNodes(await pull(cache), RELEASED_IMAGE);
}

/** By the README that `hawser new-backend` writes. */
const buildFromTarball = (cwd: string) =>
  building({ cwd })('buildah', ['build', '--pull-never', '--build-arg', `BASE=${IMAGE}`, '-t', ACME_IMAGE, '.']);

/** By the two lines of docs/kubernetes.md. The registry has this package alone, and so not the sdk. */
const buildFromRegistry = (cwd: string) =>
  whileServing(cwd, async (url) => {
    const manifest = JSON.parse(await readFile(join(cwd, 'package.json'), 'utf8'));
    const { name, version } = manifest;
    const file = `${name}-${version}.tgz`;
    const hash = createHash('sha512').update(await readFile(join(cwd, file)));
    const dist = { tarball: `${url}/${file}`, integrity: `sha512-${hash.digest('base64')}` };
    const listing = { name, 'dist-tags': { latest: version }, versions: { [version]: { ...manifest, dist } } };
    await writeFile(join(cwd, name), JSON.stringify(listing));

    const [example] = codeBlocks('kubernetes.md', 'dockerfile');
    const context = scratch();
    const containerfile = example.replace(/^FROM .*/, `FROM ${IMAGE}\nENV npm_config_registry=${url}`);
    await writeFile(join(context, 'Containerfile'), containerfile);
    await building('buildah', ['build', '--pull-never', '-t', ACME_IMAGE, context]);
  });

async function loadAcmeImage(build: (folder: string) => Promise<unknown>) {
  const cwd = join(scratch(), 'acme');
  await execa(process.execPath, [HAWSER, 'new-backend', cwd]);
  await execa('npm', ['install', '--prefer-offline', '--no-audit'], { cwd });
  await execa('npm', ['pack'], { cwd });
  await building('buildah', ['tag', await pull(IMAGES), IMAGE]);
  await build(cwd);
  await moveToNodes(ACME_IMAGE);
  await building('buildah', ['rmi', IMAGE]);
}

/** Starts the real node with both versions' images, and gives it the pool `tank`. */
async function startZfsNode() {
  await install('node');
  const archive = join(scratch(), 'images.tar');
  await lab.kube.on('node1', ['ctr', '-n', 'k8s.io', 'images', 'export', archive, IMAGE, RELEASED_IMAGE]);
  const node = await startRealNode(lab.kube, archive);
  await node.sh('zpool create -m none tank /dev/disk/by-id/virtio-blank1');
  say('The real node is up.');
  return node;
}

/**
 * Appends a number and the time to its log, five times a second, and goes on from the last number there. It ends at the
 * first write that fails, and is not restarted.
 */
function writer(name: string, node: string) {
  const log = `/${name}/log`;
  const write = `read now rest </proc/uptime; echo "$n $now" >>${log}; sync ${log}`;
  const script = `set -e; touch ${log}; n=$(wc -l <${log}); while :; do n=$((n + 1)); ${write}; sleep 0.2; done`;
  const made = pod(name, [name], script);
  return {
    ...made,
    spec: { ...made.spec, nodeSelector: { 'kubernetes.io/hostname': node }, tolerations: TOLERATIONS },
  };
}

/** Waits for another write, and returns all. */
async function expectUnbrokenWrites(name: string) {
  const now = parseFloat(await sh(name, 'cat /proc/uptime'));
  const writes = await soon(async () => {
    const lines = (await sh(name, `cat /${name}/log`)).split('\n').map((line) => line.split(' ').map(Number));
    expect(lines.at(-1)![1]).toBeGreaterThan(now);
    return lines;
  }, 20_000);
  const pauses = writes.slice(1).map(([, at], index) => at - writes[index][1]);
  say(`${name} has made ${writes.length} writes, at most ${Math.max(...pauses).toFixed(1)} s apart.`);
  expect(writes.map(([number]) => number)).toEqual(writes.map((_, index) => index + 1));
  return writes;
}

async function deleteClaims(...names: string[]) {
  const volumes = await Promise.all(names.map(volumeOf));
  await kubectl('delete', 'pod,pvc', ...names, '--wait=false');
  await soon(async () => {
    const left = (await lab.read('/api/v1/persistentvolumes')).items.map(({ metadata }) => metadata.name);
    expect(volumes.filter((name) => left.includes(name))).toEqual([]);
  });
}

const countInCeph = async (...command: string[]) =>
  JSON.parse((await lab.ceph.run([...command, '--format', 'json'])).stdout).length;
const countLocalOn = async (node: string) =>
  Number(
    (await lab.kube.on(node, ['sh', '-c', 'find /var/lib/hawser/backends/local -xdev -size +300M | wc -l'])).stdout,
  );

describe.each([
  { version: 3, program: cachedProgram('helm'), source: 'a tarball', buildAcme: buildFromTarball, full: false },
  { version: 4, program: 'helm', source: 'a registry', buildAcme: buildFromRegistry, full: true },
])('the released operator, upgraded with Helm $version', ({ version, program, source, buildAcme, full }) => {
  const specs = { ...BACKENDS, ...(full && ZFS_BACKEND) };
  const writers = { ...WRITERS, ...(full && MORE_WRITERS) };
  const [backends, names] = [Object.keys(specs), Object.keys(writers)];
  const leaving = names.filter((name) => !STAYING.includes(name));
  let realNode: RealNode;
  let acmeLoaded: Promise<void>;

  const noted = reporting(() => lab);
  const helm = (args: string[], values = {}) =>
    lab.kube.on('cp', [program, ...args, '-n', 'hawser', '-f', '-'], { input: JSON.stringify(values) });
  const upgrade = (values: object, ...flags: string[]) =>
    helm(['upgrade', 'hawser', CHART, '--reuse-values', ...flags], values);

  async function startWriters(which: string[]) {
    await lab.kube.apply(...which.map((name) => writer(name, writers[name].node)));
    await running(...which);
  }

  beforeAll(
    noted(async () => {
      await Promise.all([install('helm3'), buildRelease()]);
      lab = await startInstalled({ bare: true, cephFs: true, controllerFlags: '--pvclaimbinder-sync-period=1s' });
      say('The cluster is up.');
      await loadReleasedImage();
      acmeLoaded = loadAcmeImage(buildAcme);
      // The test that needs it reports a failure.
      acmeLoaded.catch(() => undefined);
      if (full) realNode = await startZfsNode();

      // As after a drain, the released controllers all start on one node.
      await kubectl('cordon', 'node2');
      const values = { image: RELEASED_IMAGE, settings: { modulesDir: 'none', nodeTolerations: [] } };
      await helm(['install', 'hawser', join(RELEASE, 'deploy/chart'), '--create-namespace'], values);
      await kubectl('label', 'namespace', 'hawser', 'pod-security.kubernetes.io/enforce=privileged');
      const create = (...args: string[]) => kubectl('-n', 'hawser', 'create', ...args);
      await create('configmap', 'hawser-ceph-clusters', `--from-literal=config.json=${JSON.stringify(CLUSTERS)}`);
      await create(
        'secret',
        'generic',
        'ceph',
        '--from-literal=userID=hawser',
        `--from-literal=userKey=${lab.userKey}`,
      );
      const kind = { apiVersion: 'hawser.dev/v1alpha1', kind: 'StorageBackend' };
      await lab.kube.apply(...backends.map((name) => ({ ...kind, metadata: { name }, spec: specs[name] })));
      await kubectl('wait', '--for=condition=Ready', 'storagebackend', ...backends, '--timeout=180s');
      await kubectl('uncordon', 'node2');
      say(`The release runs:\n${await kubectl('-n', 'hawser', 'get', 'pods', '-o', 'wide')}`);

      const growing = { allowVolumeExpansion: true, volumeBindingMode: 'WaitForFirstConsumer' };
      await lab.kube.apply(
        ...names.map((name) => storageClass(name, writers[name].driver, writers[name].parameters, growing)),
        ...names.map((name) => claim(name, name)),
      );
      await startWriters(names);
      say('The writers run.');
    }),
    LAB_START_MS,
  );

  afterAll(async () => {
    await acmeLoaded?.catch(() => undefined);
    await lab?.stop();
  }, 120_000);

  // The other pass upgrades all in one step, in which released nodes run too briefly to be given work.
  if (!full)
    it(
      "serves claims from the released nodes, while the chart's policies restrict them",
      noted(async () => {
        await kubectl('apply', '-f', join(CHART, 'crds'));
        await upgrade({ image: IMAGE, settings: { updateStrategy: 'OnDelete' } });
        const podsIn = async (role: string) =>
          (await Promise.all(backends.map((name) => podsOf(`${name}-${role}`)))).flat();
        const imagesOf = async (role: string) =>
          new Set((await podsIn(role)).map(({ spec }) => spec.containers[0].image));
        await soon(async () => expect(await imagesOf('controller')).toEqual(new Set([IMAGE])), 180_000);

        const { metadata } = (await podsOf('ceph-node')).find(({ spec }) => spec.nodeName !== WRITERS.rbd.node);
        const handle = (await lab.kube.get('pv', await volumeOf('rbd'))).spec.csi.volumeHandle;
        await expect(
          kubectl('-n', 'hawser', 'exec', metadata.name, '--', 'hawser', 'volume', 'fence', handle, '--yes'),
        ).rejects.toThrow('only its own hold');

        const more = ['local', 'rbd'];
        const added = more.map((name) => `more-${name}`);
        await lab.kube.apply(
          ...more.flatMap((name, at) => [claim(added[at], name), writer(added[at], writers[name].node)]),
        );
        await running(...added);
        await Promise.all(added.map(expectUnbrokenWrites));
        await deleteClaims(...added);
        await soon(async () => expect(await holders()).toHaveLength(names.length));

        expect(await imagesOf('node')).toEqual(new Set([RELEASED_IMAGE]));
        for (const { metadata: one } of await podsIn('node')) {
          const refusals =
            (await kubectl('-n', 'hawser', 'logs', one.name)).match(/.*ValidatingAdmissionPolicy.*/g) ?? [];
          expect(refusals.filter((line) => one.name !== metadata.name || !line.includes('only its own hold'))).toEqual(
            [],
          );
        }
      }),
    );

  it(
    'moves every pod to the new image, and the back ends become ready',
    noted(async () => {
      say((await lab.kube.on('cp', ['kubectl', 'apply', '-f', join(CHART, 'crds')], { all: true })).all!);
      say(
        (await upgrade(full ? {} : { settings: { updateStrategy: 'RollingUpdate' } }, '--set', `image=${IMAGE}`))
          .stdout,
      );
      let last = '';
      await soon(async () => {
        const conditions = await Promise.all(backends.map((name) => lab.condition('storagebackends', name)));
        const images = (await hawserPods()).map(({ spec }) => spec.containers[0].image);
        const old = images.filter((image) => image !== IMAGE).length;
        const state = `${old} old pods. ${conditions.map((it) => `Ready=${it?.status} ${it?.message}`).join(' | ')}`;
        if (state !== last) say((last = state));
        expect(old).toBe(0);
        expect(conditions.map((it) => it?.status)).toEqual(backends.map(() => 'True'));
      }, 240_000);
    }),
  );

  it(
    'puts the controllers on different nodes',
    noted(async () => {
      await soon(async () => {
        for (const backend of backends) expect(await controllerNodes(backend)).toEqual(NODES);
        expect((await lab.condition('storagebackends', 'ceph', 'FailoverReady'))?.status).toBe('True');
      }, 30_000);
      say(`\n${await kubectl('-n', 'hawser', 'get', 'storagebackends,pods,poddisruptionbudgets', '-o', 'wide')}`);
    }),
  );

  it(
    'fails and loses no write',
    noted(async () => {
      await Promise.all(names.map(expectUnbrokenWrites));
    }),
  );

  it(
    "grows the release's claims under their writers",
    noted(async () => {
      const patch = JSON.stringify({ spec: { resources: { requests: { storage: '640Mi' } } } });
      const grow = async (name: string) => {
        await kubectl('patch', 'pvc', name, '-p', patch);
        await soon(async () => {
          const { status } = await lab.read(`/api/v1/namespaces/default/persistentvolumeclaims/${name}`);
          // A change to the pod makes kubelet look now, and not within a minute.
          await kubectl('annotate', '--overwrite', 'pod', name, `looked=${Date.now()}`);
          expect(status).toMatchObject({ capacity: { storage: '640Mi' } });
        });
        const mib = async () => Number(await sh(name, `df -Pm /${name} | awk 'NR == 2 { print $2 }'`));
        await soon(async () => expect(await mib()).toBeGreaterThan(500), 10_000);
        await expectUnbrokenWrites(name);
      };
      await Promise.all(names.filter((name) => writers[name].grows).map(grow));
    }),
  );

  it(
    "unmounts the release's volumes, and gives them to new pods with their data",
    noted(async () => {
      const before = await Promise.all(leaving.map(expectUnbrokenWrites));
      await kubectl('delete', 'pods', ...leaving, '--timeout=90s');
      await soon(async () => expect(await holders()).toHaveLength(STAYING.length));
      await startWriters(leaving);
      const after = await Promise.all(leaving.map(expectUnbrokenWrites));
      expect(after.map((writes, index) => writes.slice(0, before[index].length))).toEqual(before);
    }),
  );

  it(
    `serves a claim from a back end of one's own, which comes from ${source}, through the chart's values`,
    noted(async () => {
      await acmeLoaded;
      await upgrade({
        backends: { acme: { package: 'hawser-backend-acme', image: ACME_IMAGE } },
        storageClasses: { acme: { backend: 'acme' } },
      });
      await lab.ready('acme');
      await lab.kube.apply(claim('acme', 'acme', {}, '32Mi'), writer('acme', 'node1'));
      await running('acme');
      await expectUnbrokenWrites('acme');
      const { csi } = (await lab.kube.get('pv', await volumeOf('acme'))).spec;
      say(JSON.stringify(csi));
      expect(csi.driver).toBe('acme.hawser.dev');
    }),
  );

  it(
    "deletes the release's claims, and their volumes",
    noted(async () => {
      const stored = async () => ({
        local: await countLocalOn('node1'),
        rbd: await countInCeph('rbd', 'ls'),
        cephfs: full ? await countInCeph('ceph', 'fs', 'subvolume', 'ls', 'cephfs', 'csi') : 0,
        zfs: full ? Number(await realNode.sh('zfs list -H | wc -l')) - 1 : 0,
      });
      expect(await stored()).toMatchObject(full ? { local: 2, rbd: 3, cephfs: 1, zfs: 2 } : { local: 1, rbd: 2 });
      await deleteClaims(...leaving);
      await soon(async () => expect(await stored()).toEqual({ local: 0, rbd: 1, cephfs: 0, zfs: 0 }));
    }),
  );

  it(
    "keeps the drivers through a foreground delete of the release's back ends, until their last volumes are gone",
    noted(async () => {
      const deleted = Object.keys(BACKENDS);
      const drivers = async () =>
        (await Promise.all(deleted.map(podsOf)))
          .flat()
          .map(({ metadata }) => `${metadata.name} ${metadata.deletionTimestamp ?? 'runs'}`);
      const before = await drivers();
      expect(before).toHaveLength(8);
      await kubectl('delete', 'storagebackends', ...deleted, '--cascade=foreground', '--wait=false');
      // The garbage collector takes this finalizer off once it has deleted all that it is going to.
      await soon(async () => {
        const { items } = await lab.kube.get('storagebackends', ...deleted);
        expect(items.flatMap(({ metadata }) => metadata.finalizers)).not.toContain('foregroundDeletion');
      }, 40_000);
      say(`\n${await kubectl('get', 'storagebackends', '-o', 'wide')}`);
      expect(await drivers()).toEqual(before);
      await Promise.all(STAYING.map(expectUnbrokenWrites));

      await deleteClaims(...STAYING);
      say('The last volumes are deleted.');
      await soon(async () => {
        expect(await kubectl('get', 'storagebackends,csidrivers', '-o', 'name')).not.toMatch(/\/(local|ceph)/);
        expect(await drivers()).toEqual([]);
      });
      say('The drivers are gone.');
    }),
  );

  // chart.test.ts installs it with Helm 4.
  if (version === 3)
    it(
      'is removed, and gives way to a first installation of the example in docs/chart.md',
      noted(async () => {
        await kubectl('delete', 'pods,pvc', '--all', '--timeout=90s');
        await kubectl('delete', 'storagebackends,storageclasses', '--all', '--timeout=90s');
        await lab.kube.on('cp', [program, 'uninstall', 'hawser', '-n', 'hawser']);
        await kubectl('delete', 'namespaces', 'hawser', 'hawser-work', '--timeout=90s');
        await kubectl('delete', '-f', join(CHART, 'crds'), '--timeout=90s');

        const example = parse(lab.withKeys(codeBlocks('chart.md', 'yaml')[0]));
        const own = {
          image: IMAGE,
          createNamespace: undefined,
          cephClusters: CLUSTERS,
          settings: { modulesDir: 'none' },
        };
        const { stdout: notes } = await helm(['install', 'hawser', CHART, '--create-namespace'], {
          ...example,
          ...own,
        });
        const [label] = commandsIn('chart.md', 'Pod Security');
        expect(notes).toContain(label);
        await lab.kube.on('cp', ['sh', '-c', label]);

        const classes = Object.keys(example.storageClasses);
        await Promise.all(Object.keys(example.backends).map(lab.ready));
        await lab.kube.apply(...classes.flatMap((name) => [claim(name, name), writer(name, 'node1')]));
        await running(...classes);
        await Promise.all(classes.map(expectUnbrokenWrites));
      }),
    );
});
