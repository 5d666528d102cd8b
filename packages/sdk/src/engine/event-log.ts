import type { Events } from '../events.js';
import type { Logger } from '../log.js';

/** Operations that Kubernetes, or the node itself, repeats all day. */
const ROUTINE = /^(get|list|capacity|validate|stats|topology|annotate|limit|scheduleTrim)/;

/** Gives each event its line in the log. */
export function logEvents(events: Events, log: Logger): void {
  events.on('operation', ({ operation, subject, outcome, error, durationMs }) => {
    const fields = { operation, subject, outcome, durationMs: Math.round(durationMs) };
    if (error !== undefined) log[outcome === 'Internal' ? 'error' : 'warn'](error, fields);
    else log[ROUTINE.test(operation) ? 'debug' : 'info'](`${operation} done.`, fields);
  });
  events.on('hold', ({ message, ...fields }) => {
    log[fields.step === 'taken' || fields.step === 'released' ? 'debug' : 'warn'](message, fields);
  });
  events.on('failover', ({ node, durationMs }) => {
    log.warn(`The volumes of node ${node} have failed over.`, { node, durationMs: Math.round(durationMs) });
  });
}
