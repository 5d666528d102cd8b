// fio on a raw volume, at depth 32 with direct I/O, beside fio on what lies under such a volume: the bare file for a
// local image, and librbd for an RBD image without a kernel client. Both sides are written in full beforehand.
//
// DATA_PATH_PARTS chooses among local, loopback and delayed. DATA_PATH_ROUNDS is 3, and DATA_PATH_SECONDS, for a job, 2.
import { appendFileSync, copyFileSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { execa } from 'execa';
import { startDriver } from '../lab/driver.js';
import { install, scratch, startCeph } from '../lab/labs.js';
import { median, rounded } from './csi-load.js';
import { startSlowLink } from './slow-link.js';

const PARTS = (process.env.DATA_PATH_PARTS ?? 'local,loopback,delayed').split(',');
const ROUNDS = Number(process.env.DATA_PATH_ROUNDS ?? 3);
const SECONDS = Number(process.env.DATA_PATH_SECONDS ?? 2);
const SIZE = 256 * 2 ** 20;
const ROUND_TRIP_MS = 2;

const JOBS = {
  smallReads: ['--rw=randread', '--bs=4k'],
  largeWrites: ['--rw=write', '--bs=1M'],
  smallWrites: ['--rw=randwrite', '--bs=4k'],
};

/** Runs fio on one file, device or image. */
type Target = (job: string[]) => Promise<{ perSecond: number; longestMs: number }>;

function fioOn(place: string[], prefix = ['env']): Target {
  const common = ['--name=job', '--direct=1', '--iodepth=32', '--randrepeat=0', `--size=${SIZE}`];
  return async (job) => {
    const { stdout } = await execa(prefix[0], [
      ...prefix.slice(1),
      ...['fio', '--output-format=json', ...common, ...place, ...job],
    ]);
    const [{ read, write }] = JSON.parse(stdout.slice(stdout.indexOf('{'))).jobs;
    return { perSecond: read.iops + write.iops, longestMs: Math.max(read.lat_ns.max, write.lat_ns.max) / 1e6 };
  };
}

const fioOnPath = (path: string) => fioOn(['--ioengine=libaio', `--filename=${path}`]);

async function compare(hawser: Target, baseline: Target) {
  for (const target of [hawser, baseline]) await target([...JOBS.largeWrites, '--end_fsync=1']);
  const figures = {};
  for (const [name, job] of Object.entries(JOBS)) {
    const [ours, bare]: Awaited<ReturnType<Target>>[][] = [[], []];
    const timed = [...job, '--time_based', `--runtime=${SECONDS * 1000}ms`];
    for (let round = 0; round < ROUNDS; round += 1) {
      const sides = [async () => ours.push(await hawser(timed)), async () => bare.push(await baseline(timed))];
      for (const side of round % 2 ? sides.reverse() : sides) await side();
    }
    const ratios = ours.map(({ perSecond }, round) => perSecond / bare[round].perSecond);
    const summary = (runs: typeof ours) => ({
      perSecond: rounded(median(runs.map(({ perSecond }) => perSecond))),
      longestMs: rounded(Math.max(...runs.map(({ longestMs }) => longestMs))),
    });
    figures[name] = {
      ratio: rounded(median(ratios)),
      range: `${rounded(Math.min(...ratios))} to ${rounded(Math.max(...ratios))}`,
      hawser: summary(ours),
      baseline: summary(bare),
    };
  }
  return figures;
}

/** Compares a raw volume, which a driver of its own has published, with the baseline. */
async function compareVolume(baseline: Target, parameters = {}, args: string[] = [], prefix?: string[]) {
  const dir = scratch();
  const driver = await startDriver(dir, args, prefix);
  const { controller, node, close } = connect(driver.endpoint);
  try {
    const volumeCapability = { block: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } };
    const { volume } = await controller.createVolume({
      name: 'data-path',
      parameters,
      capacityRange: { requiredBytes: SIZE },
      volumeCapabilities: [volumeCapability],
    });
    const [stagingTargetPath, targetPath] = [join(dir, 'staging'), join(dir, 'device')];
    const about = { ...volume!, volumeCapability, stagingTargetPath, targetPath };
    mkdirSync(stagingTargetPath);
    await node.nodeStageVolume(about);
    await node.nodePublishVolume(about);
    const figures = await compare(fioOnPath(targetPath), baseline);
    await node.nodeUnpublishVolume(about);
    await node.nodeUnstageVolume(about);
    await controller.deleteVolume(about);
    return figures;
  } finally {
    close();
    await driver.stop();
  }
}

async function compareRbd(parts: string[]) {
  const link = await startSlowLink(ROUND_TRIP_MS);
  try {
    const ceph = await startCeph({ ...link.near, env: { CEPH_LAB_FS: '0' } });
    await ceph.run(['rbd', 'create', 'bare', `--size=${SIZE}B`, '--image-feature=layering']);
    // As under Hawser, librbd has no cache, so a write counts only once Ceph has stored it.
    const uncached = join(scratch(), 'ceph.conf');
    copyFileSync(ceph.configFile, uncached);
    appendFileSync(uncached, '[client]\nrbd_cache = false\n');
    const image = ['--ioengine=rbd', '--pool=rbd', '--rbdname=bare'];
    const figures = {};
    for (const part of parts) {
      const { prefix } = part === 'delayed' ? link.far : link.near;
      figures[part] = await compareVolume(
        fioOn(image, [...prefix, 'env', `CEPH_CONF=${uncached}`]),
        { pool: 'rbd', mounter: 'qemu-storage-daemon', imageFeatures: 'layering' },
        ['--backend=ceph', '--store=embedded', `--set=configFile=${ceph.configFile}`],
        prefix,
      );
    }
    await ceph.stop();
    return figures;
  } finally {
    await link.stop();
  }
}

export default async function () {
  const rbdParts = PARTS.filter((part) => part !== 'local');
  await install('ceph', 'fio');
  return {
    ...(PARTS.includes('local') && { local: await compareVolume(fioOnPath(join(scratch(), 'bare'))) }),
    ...(rbdParts.length > 0 && (await compareRbd(rbdParts))),
  };
}
