import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { type Cluster, type Key, soon } from './cluster.js';

const KIB = 1024;

/** Each direction has one limit that falls and one that rises. With blocks of 32 KiB, the bytes run out before the requests. */
const CLASSES = {
  first: { maxReadIops: 40, maxWriteIops: 20, maxReadBps: 384 * KIB, maxWriteBps: 512 * KIB },
  second: { maxReadIops: 30, maxWriteIops: 30, maxReadBps: 640 * KIB, maxWriteBps: 320 * KIB },
  unlimited: { maxReadIops: 0, maxWriteIops: 0, maxReadBps: 0, maxWriteBps: 0 },
};
type ClassName = keyof typeof CLASSES;

/** How fio reaches each limit, and where its report has the figure. */
const JOBS = {
  maxReadIops: { options: '--rw=randread --bs=4k --stonewall', figure: (job) => job.read.iops },
  maxWriteIops: { options: '--rw=randwrite --bs=4k', figure: (job) => job.write.iops },
  maxReadBps: { options: '--rw=read --bs=32k --stonewall', figure: (job) => job.read.bw_bytes },
  maxWriteBps: { options: '--rw=write --bs=32k', figure: (job) => job.write.bw_bytes },
};

/** The plain image's loop device outlives its attachment, and so would its limits. */
const VOLUMES: { name: string; key: Key; raw: boolean }[] = [
  { name: 'plain-ext4', key: 'plain', raw: false },
  { name: 'encrypted-raw', key: 'vault', raw: true },
];
const NAMES = VOLUMES.map(({ name }) => name);
const FILES = VOLUMES.map(({ name, raw }) => (raw ? `/${name}` : `/${name}/file`));

export function limitTests(lab: Cluster) {
  const ioMax = () => lab.node.sh('cat /sys/fs/cgroup/kubepods.slice/io.max');

  async function useClass(name: ClassName) {
    const patch = JSON.stringify({ spec: { volumeAttributesClassName: name } });
    await lab.kubectl('patch', 'pvc', ...NAMES, '--type=merge', '-p', patch);
    await soon(async () => {
      const { items } = await lab.kube.get('pvc', ...NAMES);
      expect(items.map(({ status }) => status.currentVolumeAttributesClassName)).toEqual(NAMES.map(() => name));
    });
    await applied(name);
  }

  function applied(name: ClassName) {
    const { maxReadBps, maxWriteBps, maxReadIops, maxWriteIops } = CLASSES[name];
    const line = `rbps=${maxReadBps} wbps=${maxWriteBps} riops=${maxReadIops} wiops=${maxWriteIops}`;
    const lines = name === 'unlimited' ? [] : VOLUMES.map(() => line);
    return soon(async () => expect((await ioMax()).match(/rbps.*/g) ?? []).toEqual(lines), 30_000);
  }

  /** Runs fio on all volumes at once: first for the requests, and then for the bytes. */
  async function measure(label: string, seconds = 10) {
    const jobs = Object.entries(JOBS).flatMap(([limit, { options, figure }]) =>
      NAMES.map((volume, index) => {
        const own = index === 0 ? options : options.replace('--stonewall', '');
        return { volume, limit, figure, flags: `--name=${limit} --filename=${FILES[index]} ${own}` };
      }),
    );
    const common = `--direct=1 --ioengine=libaio --iodepth=4 --size=2m --time_based --ramp_time=2 --runtime=${seconds}`;
    // A pod may not drop a raw device's cache. fio prints such warnings ahead of its JSON.
    const command = `/usr/bin/fio --thread --invalidate=0 --output-format=json ${common} ${jobs.map(({ flags }) => flags).join(' ')}`;
    const printed = await lab.sh('fio', command);
    const report = JSON.parse(printed.slice(printed.search(/^\{/m)));
    const figures = jobs.map(({ volume, limit, figure }, index) => ({
      volume,
      limit,
      measured: Number(figure(report.jobs[index]).toFixed(1)),
    }));
    lab.say(`${label}:\n${figures.map((one) => Object.values(one).join(' ')).join('\n')}`);
    return figures;
  }

  async function expectHeld(name: ClassName, label: string) {
    const figures = await measure(`${label} ${JSON.stringify(CLASSES[name])}`);
    expect(figures.filter(({ limit, measured }) => !(Math.abs(measured / CLASSES[name][limit] - 1) <= 0.1))).toEqual(
      [],
    );
  }

  beforeAll(
    lab.noted(async () => {
      await lab.serve('image');
      const classes = Object.entries(CLASSES).map(([name, limits]) => ({
        apiVersion: 'storage.k8s.io/v1',
        kind: 'VolumeAttributesClass',
        metadata: { name },
        driverName: 'local.hawser.dev',
        parameters: Object.fromEntries(Object.entries(limits).map(([limit, value]) => [limit, String(value)])),
      }));
      const claims = VOLUMES.map(({ name, key, raw }) =>
        lab.claim(name, 'image', key, { volumeAttributesClassName: 'first', volumeMode: raw ? 'Block' : 'Filesystem' }),
      );
      // The pod borrows the node's fio, with its libraries.
      const pod = lab.pod('fio', claims);
      for (const path of ['/usr', '/lib', '/lib64']) {
        pod.spec.volumes.push({ name: path.slice(1), hostPath: { path } });
        pod.spec.containers[0].volumeMounts.push({ name: path.slice(1), mountPath: path, readOnly: true });
      }
      await lab.kube.apply(...classes, ...claims, pod);
      await lab.running('fio');
      await lab.sh(
        'fio',
        `for file in ${FILES.join(' ')}; do dd if=/dev/urandom of=$file bs=64k count=32 conv=fsync; done`,
      );
    }),
  );

  afterAll(lab.noted(() => lab.clear()));

  it(
    'holds fio to the limits that its claims were made with',
    lab.noted(() => expectHeld('first', 'As created')),
  );

  it(
    'lets fio go at least twice as fast with no limits',
    lab.noted(async () => {
      await useClass('unlimited');
      const figures = await measure('With no limits', 3);
      const highest = (limit: string) => Math.max(CLASSES.first[limit], CLASSES.second[limit]);
      expect(figures.filter(({ limit, measured }) => !(measured > 2 * highest(limit)))).toEqual([]);
    }),
  );

  it(
    'holds the running pod to the limits of another class',
    lab.noted(async () => {
      await useClass('first');
      await useClass('second');
      await expectHeld('second', 'After a change of class');
    }),
  );

  it(
    "keeps the limits through a restart of the node's driver, which sets them again if they are lost",
    lab.noted(async () => {
      await useClass('second');
      await lab.restart('image');
      await expectHeld('second', 'After a restart');

      await lab.node.sh(`cd /sys/fs/cgroup/kubepods.slice
        for device in $(cut -d' ' -f1 io.max); do echo $device rbps=max wbps=max riops=max wiops=max >io.max; done`);
      await applied('second');
    }),
  );

  it(
    'leaves no limit behind once the volumes are unstaged',
    lab.noted(async () => {
      await useClass('second');
      await lab.kubectl('delete', 'pod', 'fio', '--timeout=90s');
      await soon(async () => expect(await lab.node.sh('cat /sys/fs/cgroup/*/io.max')).toBe(''));
    }),
  );
}
