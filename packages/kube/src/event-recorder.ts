import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { type Logger, NotFound, messageOf } from '@hawser/sdk';
import type { KubeClient } from './client.js';
import { EVENTS, type ObjectName } from './resource.js';

/** What an Event is about. Any object from the client or a watch will do. */
export interface EventSubject {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: ObjectName & { readonly uid?: string };
}

interface Series {
  readonly name: ObjectName;
  count: number;
  /** The count that the API server has. */
  sent: number;
  sending?: Promise<void>;
}

const MAX_SERIES = 1000;
const MAX_IN_FLIGHT = 100;
const MAX_MESSAGE = 1024;

/** Writes Events in the background. A repeat raises the first one's count. A failure is logged, and never thrown. */
export class EventRecorder {
  private readonly series = new Map<string, Series>();
  private readonly inFlight = new Set<Promise<void>>();

  constructor(
    private readonly client: KubeClient,
    private readonly options: { readonly component: string; readonly log: Logger },
  ) {}

  /** `reason` is one word in UpperCamelCase. Events about cluster-wide objects go to the namespace `default`. */
  record(subject: EventSubject, type: 'Normal' | 'Warning', reason: string, message: string): void {
    const { apiVersion, kind } = subject;
    const { name, namespace, uid } = subject.metadata;
    const fields = {
      involvedObject: { apiVersion, kind, name, namespace, uid },
      type,
      reason,
      message: message.slice(0, MAX_MESSAGE),
    };
    const series = this.seriesOf(JSON.stringify(fields), subject.metadata);
    series.count++;
    if (series.sending) return;
    if (this.inFlight.size >= MAX_IN_FLIGHT) {
      this.options.log.warn('An Event was dropped, as too many are waiting for the API server.', { reason, name });
      return;
    }
    const sending = this.send(series, fields).finally(() => {
      series.sending = undefined;
      this.inFlight.delete(sending);
    });
    series.sending = sending;
    this.inFlight.add(sending);
  }

  /** Resolves once what was recorded has been written or given up. */
  async flush(): Promise<void> {
    await Promise.all(this.inFlight);
  }

  private seriesOf(key: string, { name, namespace = 'default' }: ObjectName): Series {
    const series = this.series.get(key) ?? {
      name: { namespace, name: `${name.slice(0, 200).replace(/[.-]+$/, '')}.${randomBytes(8).toString('hex')}` },
      count: 0,
      sent: 0,
    };
    // A Map keeps the order of insertion, so its first key is the one unused for longest.
    this.series.delete(key);
    this.series.set(key, series);
    const [oldest] = this.series.keys();
    if (this.series.size > MAX_SERIES && oldest !== undefined) this.series.delete(oldest);
    return series;
  }

  private async send(series: Series, fields: { involvedObject: object; reason: string }): Promise<void> {
    const { component, log } = this.options;
    const { signal } = new AbortController();
    const source = { source: { component }, reportingComponent: component, reportingInstance: hostname() };
    while (series.sent < series.count) {
      const latest = { count: series.count, lastTimestamp: new Date().toISOString() };
      const first = { metadata: series.name, ...fields, ...source, ...latest, firstTimestamp: latest.lastTimestamp };
      try {
        if (series.sent > 0) await this.client.patch(EVENTS, series.name, latest, signal);
        else await this.client.create(EVENTS, first, signal);
        series.sent = latest.count;
      } catch (error) {
        // The API server forgets an Event after an hour.
        if (!(error instanceof NotFound) || series.sent === 0) {
          log.warn('An Event could not be written.', { reason: fields.reason, error: messageOf(error) });
          return;
        }
        series.sent = 0;
      }
    }
  }
}
