// Moves a dataset under a live writer between two guests, with some data and with ten times as much.
import { once } from 'node:events';
import { join } from 'node:path';
import { type ZfsNodes, startZfsNodes } from '../lab/zfs-nodes.js';
import { rounded } from './csi-load.js';

const BARE_PIPE = join(import.meta.dirname, '../lab/fixtures/zfs-bare-pipe.mjs');
const SMALL_MIB = Number(process.env.ZFS_MOVE_MIB ?? 64);

export async function measureZfsMoves() {
  const lab = await startZfsNodes();
  return measure(lab).finally(() => lab.stop());
}

async function measure(lab: ZfsNodes) {
  // Random, and repeated, since the guest is slow to make it. Neither ZFS nor TLS takes advantage of that.
  await lab.a.sh('head -c 8M /dev/urandom >/run/block');
  // Loads the transfer's code, and lets the emulator translate it.
  await move(lab, 'warm-up', 8);
  const small = await move(lab, 'small', SMALL_MIB);
  const large = await move(lab, 'large', 10 * SMALL_MIB);
  const bareMs = await barePipe(lab, 'tank/large');
  const shown = (figures: object) => Object.fromEntries(Object.entries(figures).map(([key, ms]) => [key, rounded(ms)]));
  return {
    small: shown(small),
    large: shown({ ...large, bareMs }),
    speedOverBarePipe: rounded(bareMs / large.copyMs),
    pauseOfLargeOverSmall: rounded(large.pauseMs / small.pauseMs),
    pauseOverCopy: rounded(large.pauseMs / large.copyMs),
  };
}

/** The copy is all rounds before the writer is stopped. The pause ends with its first acknowledged write on the new node. */
async function move(lab: ZfsNodes, name: string, mib: number) {
  const { a, b, controller } = lab;
  const size = { required: (mib + 64) * 2 ** 21 };
  const handle = await lab.create(name, { poolname: 'tank', fstype: 'zfs', compression: 'off' }, { size });
  await a.mounted({ handle }, (path) =>
    a.sh(`for n in $(seq ${Math.ceil(mib / 8)}); do echo /run/block; done | xargs cat >${path}/data; zpool sync`),
  );
  const writer = await lab.write(handle);
  const startedAt = performance.now();
  await controller.moveVolume({ handle, node: 'b' });
  const at = async (...phases: string[]) => lab.reaches(handle, [...phases, 'done']).then(() => performance.now());
  const finishingAt = await at('finishing', 'switching', 'cleaning');
  const switchingAt = await at('switching', 'cleaning');
  await at();
  await writer.end(b);
  const { stoppedAt, resumedAt } = writer;
  const figures = {
    mib,
    copyMs: stoppedAt - startedAt,
    pauseMs: resumedAt - stoppedAt,
    ofWhichStoppingMs: finishingAt - stoppedAt,
    ofWhichLastRoundMs: switchingAt - finishingAt,
    ofWhichStartingMs: resumedAt - switchingAt,
  };
  console.error(name, JSON.stringify(figures));
  return figures;
}

/** Sends the dataset that has just moved. The two guests are alike, so the direction does not matter. */
async function barePipe({ a, b }: ZfsNodes, dataset: string) {
  await b.sh(`zfs snapshot ${dataset}@bare`);
  await a.sh('zpool wait -t free tank');
  const receiver = a.run(['node', BARE_PIPE, 'receive', a.address, 'tank/bare']);
  const port = String((await once(receiver.stdout!, 'data'))[0]).trim();
  const [{ stdout }] = await Promise.all([
    b.run(['node', BARE_PIPE, 'send', a.address, port, `${dataset}@bare`]),
    receiver,
  ]);
  return Number(stdout);
}
