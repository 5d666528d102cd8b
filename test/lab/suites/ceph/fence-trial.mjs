// Fences a node while a writer on it logs each acknowledged fsync, and prints what the next holder finds. It is a
// program of its own so that it runs in the guest too:  node fence-trial.mjs '{ config, dir, classes, flush }'
import console from 'node:console';
import process from 'node:process';
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, statfsSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import backend from '@hawser/backend-ceph';
import { createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';

const MIB = 2 ** 20;
const caller = { secrets: { encryptionPassphrase: 'for a class that is encrypted' } };

/** Writes block N to say N, and goes on after errors, as a careless program would. */
const WRITER = `
  const fs = require('node:fs');
  const file = fs.openSync(process.argv[1], 'w');
  for (let n = 0; ; n++) {
    fs.writeSync(1, 'begin ' + n + ' ' + process.hrtime.bigint() + '\\n');
    let outcome = 'ack ';
    try {
      fs.writeSync(file, String(n).padEnd(4096), n * 4096);
      fs[process.argv[2] + 'Sync'](file);
    } catch {
      outcome = 'fail ';
    }
    fs.writeSync(1, outcome + n + '\\n');
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
  }`;

function startWriter(path) {
  const child = spawn(process.execPath, ['-e', WRITER, path, flush], { stdio: ['ignore', 'pipe', 'inherit'] });
  const log = { begin: new Map(), ack: new Map(), fail: new Map() };
  createInterface(child.stdout).on('line', (line) => {
    const [what, n, time = 0] = line.split(' ');
    log[what].set(Number(n), BigInt(time));
  });
  const closed = once(child, 'close');
  return { ...log, stop: () => (child.kill('SIGKILL'), closed) };
}

async function until(condition, limitMs) {
  for (const end = Date.now() + limitMs; !condition() && Date.now() < end;) await sleep(20);
  return condition();
}

async function trial(one, two, parameters, dir) {
  const usage = { mode: 'ReadWriteOnce', fsType: parameters.fstype };
  const size = { required: 320 * MIB };
  const make = (name) =>
    one.controller.createVolume({ name: `${name}-${Date.now()}`, size, usages: [usage], parameters });
  const [{ handle }, { handle: other }] = [await make('fenced'), await make('other')];
  const [path, otherPath, nextPath, raw] = ['fenced', 'other', 'next', 'raw'].map((name) => join(dir, name));
  await one.mounts.mount({ handle, path, usage }, caller);
  await one.mounts.mount({ handle: other, path: otherPath, usage }, caller);
  const [writer, neighbour] = [path, otherPath].map((folder) => startWriter(join(folder, 'log')));
  await until(() => writer.ack.size >= 10 && neighbour.ack.size > 0, 30_000);

  const [{ key, holders }] = await two.holds.list({ handle });
  await two.holds.revoke({ key, token: holders[0].token, reason: 'a trial' });
  const fencedAt = process.hrtime.bigint();
  const neighbourAcks = neighbour.ack.size;
  const late = () => [...writer.begin].filter(([, time]) => time > fencedAt).map(([n]) => n);
  await until(() => late().length >= 5, 5000);
  const neighbourWrites = await until(() => neighbour.ack.size >= neighbourAcks + 5, 10_000);
  await Promise.all([writer.stop(), neighbour.stop()]);
  await one.mounts.unmount({ path });

  await two.mounts.mount({ handle, path: nextPath, usage }, caller);
  const found = readFileSync(join(nextPath, 'log'), 'latin1');
  const has = (n) => found.slice(n * 4096, (n + 1) * 4096) === String(n).padEnd(4096);
  await two.mounts.unmount({ path: nextPath });

  let check = 0;
  if (!parameters.fsName) {
    await two.mounts.mount({ handle, path: raw, usage: { mode: 'ReadWriteOnce', block: true } }, caller);
    check = spawnSync(...(parameters.fstype === 'xfs' ? ['xfs_repair', ['-n', raw]] : ['e2fsck', ['-fn', raw]])).status;
    await two.mounts.unmount({ path: raw });
  }

  await one.controller.expandVolume({ handle: other, size: { required: 640 * MIB } });
  await one.mounts.expand({ path: otherPath, size: 640 * MIB }, caller);
  const grown = await until(() => statfsSync(otherPath).blocks * statfsSync(otherPath).bsize > 500 * MIB, 10_000);
  await one.mounts.unmount({ path: otherPath });
  for (const volume of [handle, other]) await one.controller.deleteVolume({ handle: volume });
  return {
    acknowledged: writer.ack.size,
    lost: [...writer.ack.keys()].filter((n) => !has(n)),
    lateTried: late().length,
    lateLanded: late().filter((n) => has(n) || writer.ack.has(n)),
    neighbourWrites: neighbourWrites && neighbour.fail.size === 0,
    check,
    grown,
  };
}

const { config, dir, classes, flush = 'fsync' } = JSON.parse(process.argv[2]);
const start = (node, store) =>
  startEngine({ backend, config, node, store, dataDir: join(dir, node), log: createLogger('warn') });
const one = await start('one', 'embedded');
const two = await start('two', one.store);
try {
  for (const parameters of classes) console.log(JSON.stringify(await trial(one, two, parameters, dir)));
} catch (error) {
  console.error(error);
  process.exit(1);
}
await two.stop();
await one.stop();
