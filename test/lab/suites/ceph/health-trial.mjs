// Mounts a volume, harms its client, and prints what the back end then says. It is a program of its own so that it runs
// in the guest:  node health-trial.mjs '{ config, dir, parameters, usage }'
import console from 'node:console';
import process from 'node:process';
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import backend from '@hawser/backend-ceph';
import { Helpers, backgroundCall, createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';

const { config, dir, parameters, usage } = JSON.parse(process.argv[2]);
const log = createLogger('warn');
const caller = { secrets: { encryptionPassphrase: 'for a class that is encrypted' } };
const engine = await startEngine({ backend, config, node: 'one', store: 'embedded', dataDir: join(dir, 'data'), log });
const request = { name: `health-${Date.now()}`, size: { required: 16 * 2 ** 20 }, usages: [usage], parameters };
const { handle } = await engine.controller.createVolume(request);
const [path, ref] = [join(dir, 'mount'), handle.split(':').slice(3).join(':')];
const call = backgroundCall(log, new globalThis.AbortController().signal);
const sh = (line) => execFileSync('sh', ['-c', line, path], { encoding: 'utf8' }).trim();
const state = async () => (await engine.resolve(backend.volumes).check(ref, {}, call))?.state ?? 'healthy';

async function becomes(wanted) {
  for (const end = Date.now() + 30_000; (await state()) !== wanted && Date.now() < end;) await sleep(200);
  return state();
}

await engine.mounts.mount({ handle, path, usage }, caller);
const seen = { states: [await state()] };
if (usage.block) {
  sh('yes | dd of="$0" bs=64k count=4 iflag=fullblock oflag=direct status=none');
  // The kernel may refuse to zero without writing, and then the plain way must work.
  sh('fallocate -p -o 16KiB -l 16KiB "$0" 2>/dev/null || fallocate -z -o 16KiB -l 16KiB "$0"');
  seen.notZeroed = Number(sh('dd if="$0" bs=16k skip=1 count=1 iflag=direct status=none | tr -d "\\0" | wc -c'));
} else seen.options = sh('findmnt -no OPTIONS "$0"').split(',');

const pid = await engine.resolve(Helpers).find(readdirSync(engine.machine.dataDir)[0]);
if (pid) {
  process.kill(pid, 'SIGSTOP');
  seen.states.push(await becomes('stuck'));
  process.kill(pid, 'SIGKILL');
} else {
  const [{ holders }] = await engine.holds.list({ handle });
  await engine.resolve(backend.fencer).fence(ref, holders[0].client, call);
}
seen.states.push(await becomes('dead'));
await engine.mounts.unmount({ path });
await engine.mounts.mount({ handle, path, usage }, caller);
seen.states.push(await state());
await engine.mounts.unmount({ path });
if (sh('cat /sys/block/nbd*/pid 2>/dev/null || true') !== '') seen.leaked = 'an NBD device';
if (sh('cat /sys/block/dm-*/dm/name 2>/dev/null || true') !== '') seen.leaked = 'a dm-crypt device';
console.log(JSON.stringify(seen));
await engine.stop();
