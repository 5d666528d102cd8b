import { INVARIANTS, type Invariant, type Violation, check } from './checker.js';
import { type Event, type EventOf, indexBy, only } from './history.js';

export interface SiteRun {
  name: string;
  kind: string;
  history: Event[];
  /** Why the suite itself did not get to the end. */
  breakdown?: string;
}

const EXCERPT_EVENTS = 25;

const table = (rows: (string | number)[][]) =>
  [rows[0], rows[0].map(() => '---'), ...rows.slice(1)].map((row) => `| ${row.join(' | ')} |`).join('\n');

function countsByKind(runs: SiteRun[]) {
  const faults = runs.flatMap((run) => only(run.history, 'fault').map(({ kind }) => ({ kind, site: run.kind })));
  const sites = [...new Set(runs.map(({ kind }) => kind))];
  const row = (name: string, some: typeof faults) => [
    name,
    ...sites.map((site) => some.filter((fault) => fault.site === site).length || ''),
    some.length,
  ];
  const ofKind = indexBy(faults, ({ kind }) => kind);
  const kinds = [...new Set(faults.map(({ kind }) => kind))].sort();
  return table([['fault', ...sites, 'all'], ...kinds.map((kind) => row(kind, ofKind(kind))), row('all', faults)]);
}

/** A call that never succeeds may break no invariant, so the report shows how far each was used. */
function countsByCall(calls: EventOf<'call'>[]) {
  const nameOf = ({ rpc, group }: EventOf<'call'>) => (group ? `${rpc}, in a group` : rpc);
  const named = indexBy(calls, nameOf);
  const names = [...new Set(calls.map(nameOf))].sort();
  const count = (name: string, wanted: boolean) => named(name).filter(({ ok }) => ok === wanted).length;
  return table([
    ['call', 'succeeded', 'failed'],
    ...names.map((name) => [name, count(name, true), count(name, false)]),
  ]);
}

/** The faults, and what happened to the volume, up to the violation. Of a run of like events, only the last is shown. */
function excerpt(history: Event[], { event }: Violation) {
  const volume = 'volume' in event ? event.volume : undefined;
  const isRoutine = (other: Event) =>
    ['read', 'closed', 'files', 'storage'].includes(other.type) ||
    (other.type === 'call' && other.rpc === 'NodeGetVolumeStats' && !other.abnormal) ||
    (other.type === 'call' && other.rpc === 'GetMove');
  const gist = (other?: Event) =>
    JSON.stringify(other, (key, value) => (['start', 'end', 'block', 'value'].includes(key) ? undefined : value));
  const related = history
    .filter((other) => other !== event && other.start <= event.end && !isRoutine(other))
    .filter((other) => ('volume' in other ? other.volume === volume : true))
    .sort((one, other) => one.start - other.start)
    .filter((other, index, all) => gist(other) !== gist(all[index + 1]));
  // The guest has a clock of its own.
  const seconds = (time: number) => ((time - history[0].start) / 1000).toFixed(2);
  return [...related.slice(-EXCERPT_EVENTS), event].map(
    ({ type, start, end, ...facts }) =>
      `    ${seconds(start)}-${seconds(end)} ${type} ${JSON.stringify(facts).slice(0, 400)}`,
  );
}

/** Judges the histories. Each invariant passes or fails once, and one that had no evidence does neither. */
export function report(runs: SiteRun[]) {
  const results = runs.map((run) => ({ run, ...check(run.history) }));
  const found = results.flatMap(({ run, violations }) => {
    const declared = indexBy(only(run.history, 'volume'), ({ volume }) => volume);
    return violations.map((violation) => {
      const { event, invariant, kind } = violation;
      const where = ('volume' in event && declared(event.volume)[0]?.flavor) || run.kind;
      return { run, violation, title: `${INVARIANTS[invariant]}: ${kind} (${where})` };
    });
  });
  const withTitle = indexBy(found, ({ title }) => title);
  const titles = [...new Set(found.map(({ title }) => title))].sort();
  const details = titles.map((title) => {
    const [{ run, violation }] = withTitle(title);
    return [`FAILED ${title}`, `  On ${run.name}: ${violation.detail}`, ...excerpt(run.history, violation)];
  });
  const invariants = Object.entries(INVARIANTS).map(([name, text]: [Invariant, string]) => ({
    text,
    checked: results.reduce((sum, { checked }) => sum + (checked[name] ?? 0), 0),
    broken: found.filter(({ violation }) => violation.invariant === name).length,
  }));
  const breakdowns = runs.filter(({ breakdown }) => breakdown);
  const events = runs.flatMap(({ history }) => history);
  const calls = only(events, 'call').filter(({ rpc }) => !['NodeGetVolumeStats', 'GetMove'].includes(rpc));
  const moves = indexBy(only(events, 'move'), ({ phase }) => phase);
  const writes = only(events, 'write').filter(({ ok }) => ok);
  const sections = [
    ...details.map((lines) => lines.join('\n')),
    countsByKind(runs),
    countsByCall(calls),
    `${only(events, 'volume').length} volumes, ${calls.length} CSI calls besides stats, and ${writes.length} acknowledged writes.`,
    `Moves: ${['done', 'cancelled', 'failed'].map((phase) => `${moves(phase).length} ${phase}`).join(', ')}.`,
    table([
      ['invariant', 'checks', 'violations'],
      ...invariants.map(({ text, checked, broken }) => [text, checked || 'not tested', broken]),
    ]),
    [
      ...titles.map((title) => `FAILED ${withTitle(title).length} times: ${title}`),
      ...breakdowns.map(({ name, breakdown }) => `FAILED The site ${name} did not finish: ${breakdown}`),
    ].join('\n'),
  ];
  return {
    text: sections.filter(Boolean).join('\n\n'),
    passed: invariants.filter(({ checked, broken }) => checked > 0 && broken === 0).length,
    failed: invariants.filter(({ broken }) => broken > 0).length + breakdowns.length,
  };
}
