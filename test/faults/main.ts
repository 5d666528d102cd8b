// The fault suite. docs/faults.md says what it does.
import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { appendFileSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { Command, InvalidArgumentError } from 'commander';
import { HAWSER, REPO, install } from '../lab/labs.js';
import { buildRelease } from '../lab/release.js';
import { prepareGuest } from './guest.js';
import { now } from './history.js';
import { signal, until } from './machine.js';
import { type SiteRun, report } from './report.js';
import { SITES } from './sites.js';

/** For the last round and the final checks, each of which may wait in vain for retries. */
const FINISH_MS = 12 * 60_000;

const SITE_MAIN = join(REPO, 'test/faults/site-main.ts');

function positive(text: string) {
  if (!(Number(text) > 0)) throw new InvalidArgumentError('Give a number above 0.');
  return Number(text);
}

function siteList(text: string) {
  const kinds = text.split(',');
  if (!kinds.every((kind) => kind in SITES)) throw new InvalidArgumentError(`Choose from ${Object.keys(SITES)}.`);
  const twice = ['ceph', 'guest'].find((kind) => kinds.indexOf(kind) !== kinds.lastIndexOf(kind));
  if (twice) throw new InvalidArgumentError(`Only one can be ${twice}.`);
  return kinds;
}

const options = new Command('npm run test:faults --')
  .option('--seed <number>', 'decides the faults and the workload', positive, randomInt(1, 1e6))
  .option('--minutes <number>', 'how long to inject faults (default: 3, unless --faults is given)', positive)
  .option('--faults <number>', 'stop after this many', positive)
  .option('--sites <list>', 'what to run on', siteList, ['local', 'local', 'routed', 'ceph'])
  .option(
    '--patience <seconds>',
    'how long retries may take after healing (default: 60, 150 on Ceph, and 240 in the guest)',
    positive,
  )
  .option('--kinds <pattern>', 'inject only the faults whose names match')
  .option('--release', "run the released commit in place of today's code")
  .option('--hawser <file>', 'run this hawser.cjs')
  .option('--keep', 'keep the histories and logs of a run that passes')
  .parse()
  .opts();
const minutes = options.minutes ?? (options.faults ? Infinity : 3);

if (options.release && options.sites.includes('guest')) throw new Error('The released commit has no encryption.');
if (process.getuid() !== 0) throw new Error('The fault suite mounts filesystems, so run it as root.');
await install('host', 'etcd', ...(options.sites.includes('ceph') ? (['ceph'] as const) : []));
const hawser = options.release ? await buildRelease() : resolve(options.hawser ?? HAWSER);
const guest = options.sites.includes('guest') ? await prepareGuest(SITE_MAIN) : undefined;
const folder = mkdtempSync(join(tmpdir(), `hawser-faults-${options.seed}-`));
console.log(`Seed ${options.seed}. Histories and logs go to ${folder}.`);

const began = now();
let injected = 0;

/** Each site has its own mount namespace, in which with-labs.sh takes down whatever it leaves. */
function startSite(kind: string, index: number) {
  const name = `${kind}${options.sites.slice(0, index + 1).filter((other) => other === kind).length}`;
  const run: SiteRun = { name, kind, history: [] };
  const here = { prefix: [], program: [process.execPath, ...process.execArgv, SITE_MAIN], logFolder: folder };
  const { prefix, program, logFolder } = kind === 'guest' ? guest : here;
  const plan = { ...options, kind, hawser, seed: `${options.seed}/${name}`, logPrefix: join(logFolder, name) };
  const [first, ...words] = [...prefix, 'unshare', '--mount', join(REPO, 'test/lab/with-labs.sh'), ...program];
  const child = spawn(first, [...words, JSON.stringify(plan)], {
    detached: true,
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  child.stdin.on('error', () => undefined);
  createInterface(child.stdout).on('line', (line) => {
    if (!line.startsWith('{') || !line.endsWith('}')) return;
    appendFileSync(join(folder, `${name}.jsonl`), `${line}\n`);
    run.history.push(JSON.parse(line));
    if (run.history.at(-1).type === 'fault') injected++;
  });
  const site = { run, child, ended: false };
  void once(child, 'close').then(([code, signalName]) => {
    if (code !== 0) run.breakdown ??= `it ended with ${signalName ?? `code ${code}`}.`;
    site.ended = true;
  });
  return site;
}

const sites: ReturnType<typeof startSite>[] = options.sites.map(startSite);
const allEnded = () => sites.every(({ ended }) => ended);

let cutShort = false;
function endSites(reason: string) {
  if (cutShort) return;
  cutShort = true;
  for (const { run, child } of sites.filter(({ ended }) => !ended)) {
    run.breakdown = reason;
    signal(-child.pid, 'SIGTERM');
  }
}
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, () => endSites('it was interrupted.'));

const progress = setInterval(() => console.log(`${Math.round((now() - began) / 1000)} s: ${injected} faults`), 30_000);
await until(() => cutShort || allEnded() || injected >= options.faults, minutes * 60_000, 200);
for (const { child } of sites) child.stdin.end();
await until(() => cutShort || allEnded(), FINISH_MS, 200);
endSites('it hung.');
await until(allEnded, 60_000, 200);
clearInterval(progress);
await guest?.copyLogs(join(folder, 'guest1-node.log'));

const { text, passed, failed } = report(sites.map(({ run }) => run));
if (failed === 0 && !options.keep) rmSync(folder, { recursive: true });
const kept = failed > 0 || options.keep ? ` The whole histories and the drivers' logs are in ${folder}.` : '';
const summary = `Seed ${options.seed}: ${injected} faults in ${Math.round((now() - began) / 1000)} s.${kept}`;
process.stdout.write(`\n${text}\n\n${summary}\n${passed} passed, ${failed} failed\n`, () => process.exit(failed && 1));
