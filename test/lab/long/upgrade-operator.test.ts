// The released operator runs drivers under writers, and Helm 3 upgrades it by the commands of docs/kubernetes.md.
import { writeFile } from 'node:fs/promises';
import { uptime } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { CHART, IMAGE, type Installed, claim, pod, reporting, startInstalled, storageClass } from '../installed.js';
import { HAWSER, LAB_START_MS, cachedProgram, eventually, install, scratch } from '../labs.js';
import { RELEASE, buildRelease } from '../release.js';

const RELEASED_IMAGE = 'localhost/hawser:released';
const ACME_IMAGE = 'localhost/hawser:acme';
const IMAGES = join(process.env.HAWSER_LAB_CACHE!, 'image');
const NODES = ['node1', 'node2'];
const BACKENDS = ['local', 'ceph'];
const CLUSTERS = [{ clusterID: 'main', monitors: ['10.77.0.1:3300'] }];
/** Each names a class, its claim and that claim's pod. The lab cannot grow a mounted ext4, which is the default. */
const WRITERS = { local: 'node1', ceph: 'node2', 'local-xfs': 'node2', 'ceph-xfs': 'node1' };

let lab: Installed;
let acmeLoaded: Promise<void>;

const noted = reporting(() => lab);
const say = (text: string) => process.stderr.write(`[${process.uptime().toFixed(0)} s] ${text}\n`);
const soon = <T>(check: () => T | Promise<T>, limitMs = 60_000) => eventually(check, limitMs, 1000);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const sh = (name: string, script: string) => kubectl('exec', name, '--', 'sh', '-c', script);
const running = (...pods: string[]) => kubectl('wait', '--for=condition=Ready', 'pod', ...pods, '--timeout=90s');
const volumeOf = async (name: string) =>
  (await lab.read(`/api/v1/namespaces/default/persistentvolumeclaims/${name}`)).spec.volumeName;
const hawserPods = async () => (await lab.read('/api/v1/namespaces/hawser/pods')).items;
const podsOf = async (prefix: string) =>
  (await hawserPods()).filter(({ metadata }) => metadata.name.startsWith(`hawser-${prefix}-`));
const controllerNodes = async (backend: string) =>
  (await podsOf(`${backend}-controller`)).map(({ spec }) => spec.nodeName).sort();
const helm = (args: string[], values = {}) =>
  lab.kube.on('cp', [cachedProgram('helm'), ...args, '-n', 'hawser', '-f', '-'], { input: JSON.stringify(values) });
const upgrade = (values: object, ...flags: string[]) =>
  helm(['upgrade', 'hawser', CHART, '--reuse-values', ...flags], values);

/** Runs programs with buildah's storage as image-lab.sh has set it up. */
const building = execa({ env: { BUILDAH_ISOLATION: 'chroot', CONTAINERS_STORAGE_CONF: join(IMAGES, 'storage.conf') } });

async function moveToNodes(image: string) {
  const archive = join(scratch(), 'image.tar');
  await building('buildah', ['push', '--quiet', image, `docker-archive:${archive}:${image}`]);
  await building('buildah', ['rmi', image]);
  await Promise.all(NODES.map((node) => lab.kube.on(node, ['ctr', '-n', 'k8s.io', 'images', 'import', archive])));
  say(`The nodes have ${image}.`);
}

/** The release's script gathers its packages. They go on the lab's system tools, which saves installing those again. */
async function loadReleasedImage() {
  const folder = scratch();
  const [containerfile, builder] = [join(folder, 'Containerfile'), join(folder, 'builder')];
  const lines = [
    'FROM localhost/hawser-tools',
    'COPY node_modules /usr/local/lib/node_modules',
    'COPY bin /usr/local/bin',
    'ENTRYPOINT ["hawser"]',
  ];
  await writeFile(containerfile, `${lines.join('\n')}\n`);
  // It is called with: build --file FILE --tag TAG CONTEXT
  const script = `#!/bin/sh\nexec buildah build --pull-never --file '${containerfile}' --tag "$5" "$6"\n`;
  await writeFile(builder, script, { mode: 0o755 });
  await building(process.execPath, [join(RELEASE, 'scripts/image.js'), '--builder', builder, '--tag', RELEASED_IMAGE]);
  await moveToNodes(RELEASED_IMAGE);
}

/** By the README that `hawser new-backend` writes. */
async function loadAcmeImage() {
  const parent = scratch();
  await execa(process.execPath, [HAWSER, 'new-backend', 'acme'], { cwd: parent });
  const inFolder = building({ cwd: join(parent, 'acme') });
  await inFolder('npm', ['install', '--prefer-offline', '--no-audit']);
  await inFolder('npm', ['pack']);
  const { stdout: id } = await building('buildah', ['pull', '--quiet', `docker-archive:${join(IMAGES, 'hawser.tar')}`]);
  await building('buildah', ['tag', id, IMAGE]);
  await inFolder('buildah', ['build', '--pull-never', '--build-arg', `BASE=${IMAGE}`, '-t', ACME_IMAGE, '.']);
  await moveToNodes(ACME_IMAGE);
  await building('buildah', ['rmi', IMAGE]);
}

/** Appends a number and the time, five times a second. It ends at the first write that fails, and is not restarted. */
function writer(name: string, node: string) {
  const write = `read now rest </proc/uptime; echo "$n $now" >>/${name}/log; sync /${name}/log`;
  const made = pod(name, [name], `set -e; n=0; while :; do n=$((n + 1)); ${write}; sleep 0.2; done`);
  return { ...made, spec: { ...made.spec, nodeSelector: { 'kubernetes.io/hostname': node } } };
}

async function expectUnbrokenWrites(name: string) {
  const now = uptime();
  const writes = await soon(async () => {
    const lines = (await sh(name, `cat /${name}/log`)).split('\n').map((line) => line.split(' ').map(Number));
    expect(lines.at(-1)![1]).toBeGreaterThan(now);
    return lines;
  }, 10_000);
  const pauses = writes.slice(1).map(([, at], index) => at - writes[index][1]);
  say(`${name} has made ${writes.length} writes, at most ${Math.max(...pauses).toFixed(1)} s apart.`);
  expect(writes.map(([number]) => number)).toEqual(writes.map((_, index) => index + 1));
}

async function deleteClaims(...names: string[]) {
  const volumes = await Promise.all(names.map(volumeOf));
  await kubectl('delete', 'pod,pvc', ...names, '--wait=false');
  await soon(async () => {
    const left = (await lab.read('/api/v1/persistentvolumes')).items.map(({ metadata }) => metadata.name);
    expect(volumes.filter((name) => left.includes(name))).toEqual([]);
  });
}

const rbdImages = async () => JSON.parse((await lab.ceph.run(['rbd', 'ls', '--format', 'json'])).stdout);
const largeFilesOn = async (node: string) =>
  (await lab.kube.on(node, ['find', '/var/lib/hawser', '-xdev', '-type', 'f', '-size', '+300M'])).stdout;

beforeAll(
  noted(async () => {
    await Promise.all([install('helm3'), buildRelease()]);
    lab = await startInstalled({ bare: true, controllerFlags: '--pvclaimbinder-sync-period=1s' });
    say('The cluster is up.');
    await loadReleasedImage();
    acmeLoaded = loadAcmeImage();
    // The test that needs it reports a failure.
    acmeLoaded.catch(() => undefined);

    // As after a drain, the released controllers all start on one node.
    await kubectl('cordon', 'node2');
    const values = { image: RELEASED_IMAGE, settings: { modulesDir: 'none' } };
    await helm(['install', 'hawser', join(RELEASE, 'deploy/chart'), '--create-namespace'], values);
    await kubectl('label', 'namespace', 'hawser', 'pod-security.kubernetes.io/enforce=privileged');
    const create = (...args: string[]) => kubectl('-n', 'hawser', 'create', ...args);
    await create('configmap', 'hawser-ceph-clusters', `--from-literal=config.json=${JSON.stringify(CLUSTERS)}`);
    await create('secret', 'generic', 'ceph', '--from-literal=userID=admin', `--from-literal=userKey=${lab.userKey}`);
    await kubectl('apply', ...BACKENDS.flatMap((name) => ['-f', join(RELEASE, 'deploy/examples', `${name}.yaml`)]));
    await kubectl('wait', '--for=condition=Ready', 'storagebackend', ...BACKENDS, '--timeout=120s');
    await kubectl('uncordon', 'node2');
    say(`The release runs:\n${await kubectl('-n', 'hawser', 'get', 'pods', '-o', 'wide')}`);

    const growing = { allowVolumeExpansion: true, volumeBindingMode: 'WaitForFirstConsumer' };
    await lab.kube.apply(
      storageClass('local-xfs', 'local.hawser.dev', { fstype: 'xfs' }, growing),
      storageClass('ceph-xfs', 'ceph.hawser.dev', { fstype: 'xfs', pool: 'rbd' }, growing),
      ...Object.entries(WRITERS).flatMap(([name, node]) => [claim(name, name), writer(name, node)]),
    );
    await running(...Object.keys(WRITERS));
    say('The writers run.');
  }),
  LAB_START_MS,
);

afterAll(async () => {
  await acmeLoaded?.catch(() => undefined);
  await lab?.stop();
}, 120_000);

describe('the released operator, upgraded with Helm 3', () => {
  it(
    'moves every pod to the new image, and the back ends become ready',
    noted(async () => {
      say((await lab.kube.on('cp', ['kubectl', 'apply', '-f', join(CHART, 'crds')], { all: true })).all!);
      say((await upgrade({}, '--set', `image=${IMAGE}`)).stdout);
      let last = '';
      await soon(async () => {
        const conditions = await Promise.all(BACKENDS.map((name) => lab.condition('storagebackends', name)));
        const images = (await hawserPods()).map(({ spec }) => spec.containers[0].image);
        const old = images.filter((image) => image !== IMAGE).length;
        const state = `${old} old pods. ${conditions.map((it) => `Ready=${it?.status} ${it?.message}`).join(' | ')}`;
        if (state !== last) say((last = state));
        expect(old).toBe(0);
        expect(conditions.map((it) => it?.status)).toEqual(['True', 'True']);
      }, 150_000);
    }),
  );

  it(
    'puts the controllers on different nodes',
    noted(async () => {
      await soon(async () => {
        for (const backend of BACKENDS) expect(await controllerNodes(backend)).toEqual(NODES);
        expect((await lab.condition('storagebackends', 'ceph', 'FailoverReady'))?.status).toBe('True');
      }, 30_000);
      say(`\n${await kubectl('-n', 'hawser', 'get', 'storagebackends,pods,poddisruptionbudgets', '-o', 'wide')}`);
    }),
  );

  it(
    'fails and loses no write',
    noted(async () => {
      await Promise.all(Object.keys(WRITERS).map(expectUnbrokenWrites));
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
        }, 45_000);
        const mib = Number(await sh(name, `df -Pm /${name} | awk 'NR == 2 { print $2 }'`));
        say(`${name} has ${mib} MiB.`);
        expect(mib).toBeGreaterThan(500);
        await expectUnbrokenWrites(name);
      };
      await Promise.all(['local-xfs', 'ceph-xfs'].map(grow));
    }),
  );

  it(
    "serves a claim from a back end of one's own, deployed through the chart's values",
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
      expect(await rbdImages()).toHaveLength(2);
      const files = (await largeFilesOn(WRITERS.local)).split('\n');
      await deleteClaims('local', 'ceph');
      const left = (await largeFilesOn(WRITERS.local)).split('\n');
      const gone = files.filter((file) => !left.includes(file));
      say(`Gone from ${WRITERS.local}: ${gone.join(' ')}`);
      expect(gone).toHaveLength(1);
      expect(await rbdImages()).toHaveLength(1);
    }),
  );

  it(
    "keeps the drivers through a foreground delete of the release's back ends, until their last volumes are gone",
    noted(async () => {
      const drivers = async () =>
        (await Promise.all(BACKENDS.map(podsOf)))
          .flat()
          .map(({ metadata }) => `${metadata.name} ${metadata.deletionTimestamp ?? 'runs'}`);
      const before = await drivers();
      expect(before).toHaveLength(8);
      await kubectl('delete', 'storagebackends', ...BACKENDS, '--cascade=foreground', '--wait=false');
      // The garbage collector takes this finalizer off once it has deleted all that it is going to.
      await soon(async () => {
        const { items } = await lab.kube.get('storagebackends', ...BACKENDS);
        expect(items.flatMap(({ metadata }) => metadata.finalizers)).not.toContain('foregroundDeletion');
      }, 40_000);
      say(`\n${await kubectl('get', 'storagebackends', '-o', 'wide')}`);
      expect(await drivers()).toEqual(before);
      await Promise.all(['local-xfs', 'ceph-xfs'].map(expectUnbrokenWrites));

      await deleteClaims('local-xfs', 'ceph-xfs');
      say('The last volumes are deleted.');
      await soon(async () => {
        expect(await kubectl('get', 'storagebackends,csidrivers', '-o', 'name')).not.toMatch(/\/(local|ceph)/);
        expect(await drivers()).toEqual([]);
      });
      say('The drivers are gone.');
    }),
  );
});
