// main.ts SIMULATION FIRST LAST [--broken] plays the schedules of those seeds, and prints what came of them as JSON.
import { simulate } from './schedules.js';
import { killAtPoint, simulateTransfer } from './transfers/schedules.js';

// Most of a schedule's time would go into the stack traces of errors that it injects.
Error.stackTraceLimit = 0;

const SIMULATIONS = {
  failover: (seed, isBroken) => simulate(seed, { fences: !isBroken }),
  transfers: simulateTransfer,
  kills: killAtPoint,
};

const [name, first, last, flag] = process.argv.slice(2);
const outcome = { played: 0, reasons: {}, failures: [] };
for (let seed = Number(first); seed <= Number(last); seed++) {
  const { kind, violations, reasons, history } = await SIMULATIONS[name](seed, flag === '--broken');
  outcome.played += 1;
  for (const reason of reasons) outcome.reasons[reason] = (outcome.reasons[reason] ?? 0) + 1;
  if (violations.length > 0) outcome.failures.push({ seed, kind, violations });
  if (first === last) console.error(history());
}
console.log(JSON.stringify(outcome));
