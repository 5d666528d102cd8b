// main.ts SIMULATION FIRST [LAST] plays the schedules of those seeds, and prints what came of them as JSON, or with
// --progress as it goes. --broken=PART is a negative control.
import 'zod/compile';
import { parseArgs } from 'node:util';
import { installClock } from './clock.js';
import { simulate } from './schedules.js';
import { takeShortcuts } from './shortcuts.js';
import { killAtPoint, simulateTransfer } from './transfers/schedules.js';

// Most of a schedule's time would go into the stack traces of errors that it injects.
Error.stackTraceLimit = 0;

const SIMULATIONS = { failover: simulate, transfers: simulateTransfer, kills: killAtPoint };
const PROGRESS_EVERY = 1000;

const { values, positionals } = parseArgs({
  options: { broken: { type: 'string' }, progress: { type: 'boolean' } },
  allowPositionals: true,
});
const [name, ...range] = positionals;
const [first, last = first] = range.map(Number);
if (!(Number.isInteger(first) && last >= first)) throw new Error('Give the first and the last seed, as in "1 50000".');

installClock();
if (name === 'failover') takeShortcuts();

const outcome = { played: 0, reasons: {}, failures: [] };
let [seed, failed] = [first, 0];
process.on('exit', () => seed <= last && console.error(`Seed ${seed} crashed.`));
void playAll();

async function playAll() {
  for (; seed <= last; seed++) {
    const { kind, violations, reasons, history } = await SIMULATIONS[name](seed, values.broken);
    outcome.played += 1;
    for (const reason of reasons) outcome.reasons[reason] = (outcome.reasons[reason] ?? 0) + 1;
    if (first === last) console.error(history());
    if (values.progress) reportProgress(kind, violations);
    else if (violations.length > 0) outcome.failures.push({ seed, kind, violations });
  }
  if (!values.progress) console.log(JSON.stringify(outcome));
}

function reportProgress(kind, violations) {
  if (violations.length > 0) {
    console.log(`FAILED: seed ${seed} (${kind}): ${violations.join(' ')}`);
    failed += 1;
    process.exitCode = 1;
  }
  if (seed % PROGRESS_EVERY !== 0 && seed !== last) return;
  const { user, system } = process.cpuUsage();
  const ms = ((user + system) / 1000 / outcome.played).toFixed(1);
  console.log(`Played ${first} to ${seed}: ${failed} failed, ${ms} ms of CPU each.`);
}
