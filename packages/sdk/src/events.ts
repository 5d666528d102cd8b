import { EventEmitter } from 'eventemitter3';
import { type ErrorCode, messageOf } from './errors.js';
import type { Logger } from './log.js';

/** An operation has ended. */
export interface OperationEvent {
  /** Such as `createVolume` or `stage`. */
  readonly operation: string;
  /** The handle, name or path that it worked on. */
  readonly subject: string;
  readonly outcome: 'OK' | ErrorCode;
  readonly error?: string;
  readonly durationMs: number;
}

/** This process has changed a hold. */
export interface HoldEvent {
  readonly step: 'taken' | 'released' | 'revoking' | 'fenced' | 'fence-failed' | 'detached' | 'unfenced';
  readonly handle: string;
  /** The holder's node. */
  readonly node: string;
  readonly message: string;
}

/** A lost node's volumes are free to be used elsewhere. */
export interface FailoverEvent {
  readonly node: string;
  /** From the node's last sign of life. */
  readonly durationMs: number;
}

/** The events, by name. */
export interface EventMap {
  operation: [OperationEvent];
  hold: [HoldEvent];
  failover: [FailoverEvent];
}

/** The bus that metrics, logs and Kubernetes Events listen to. */
export class Events {
  private readonly emitter = new EventEmitter();

  constructor(private readonly log: Logger) {}

  /** Returns a function that stops listening. A listener that throws is logged, and disturbs no operation. */
  on<Name extends keyof EventMap>(name: Name, listener: (...event: EventMap[Name]) => void): () => void {
    const guarded = (...event: EventMap[Name]): void => {
      try {
        listener(...event);
      } catch (error) {
        this.log.error('An event listener failed.', { event: name, error: messageOf(error) });
      }
    };
    this.emitter.on(name, guarded);
    return () => this.emitter.off(name, guarded);
  }

  /** Calls the listeners, at once. */
  emit<Name extends keyof EventMap>(name: Name, ...event: EventMap[Name]): void {
    this.emitter.emit(name, ...event);
  }
}
