import { AsyncLocalStorage } from 'node:async_hooks';
import type { Call } from '../../contracts/call.js';
import { type Command, type Executor, ProcessExecutor, type RunOptions, type RunResult } from '../../host/executor.js';

/** Something that an operation is about to do outside itself. */
export interface Effect<T> {
  readonly kind: 'command' | 'step' | 'request';
  /** Fit to show. */
  readonly description: string;
  /** All that is known of it, which may include secrets. */
  readonly text: string;
  perform(): Promise<T>;
  /** Only a request has it. Sends nothing, and acts as a server would that is in this trouble. */
  simulate?(trouble: 'unreachable' | 'failing' | 'silent'): Promise<T>;
}

/** Decides what becomes of each effect of some work. */
export interface Interceptor {
  /** `method` is the back end's method that is running, if any. */
  intercept<T>(effect: Effect<T>, method: string | undefined): Promise<T>;
  /** Decides what the caller of one of the back end's methods gets. */
  returning?<T>(outcome: Promise<T>): Promise<T>;
}

interface Scope {
  readonly interceptor: Interceptor;
  readonly method?: string;
}

const scopes = new AsyncLocalStorage<Scope | undefined>();
const watchedCalls = new WeakSet<Call>();

/** Runs `work` under an interceptor. Whatever else the process does meanwhile is left alone. */
export function intercepted<T>(interceptor: Interceptor, work: () => Promise<T>): Promise<T> {
  return scopes.run({ interceptor }, work);
}

export function currentInterceptor(): Interceptor | undefined {
  return scopes.getStore()?.interceptor;
}

export function intercept<T>(effect: Effect<T>): Promise<T> {
  const scope = scopes.getStore();
  if (!scope) return effect.perform();
  // A command is one effect, although the executor runs it as a step. Only a step has effects inside it.
  const perform = (): Promise<T> => scopes.run(effect.kind === 'step' ? scope : undefined, () => effect.perform());
  return scope.interceptor.intercept({ ...effect, perform }, scope.method);
}

/** Runs one of the back end's methods, whose steps are effects. The engine's own steps are not. */
export function asBackendMethod<T>(method: string, call: Call | undefined, work: () => Promise<T>): Promise<T> {
  const scope = scopes.getStore();
  if (!scope) return work();
  if (call) watchSteps(call);
  if (scope.method !== undefined) return work();
  const outcome = scopes.run({ ...scope, method }, work);
  return scope.interceptor.returning?.(outcome) ?? outcome;
}

/** Changes the call itself, since a back end is promised the same object throughout an operation. */
function watchSteps(call: Call): void {
  if (watchedCalls.has(call)) return;
  watchedCalls.add(call);
  const real = call.step.bind(call);
  call.step = (description, work) => {
    const perform = (): ReturnType<typeof work> => real(description, work);
    if (scopes.getStore()?.method === undefined) return perform();
    return intercept({ kind: 'step', description: `the step "${description}"`, text: description, perform });
  };
}

export class InterceptedExecutor implements Executor {
  private readonly real = new ProcessExecutor();

  run(command: Command, call: Call, options?: RunOptions): Promise<RunResult> {
    return intercept({
      kind: 'command',
      // The other arguments may be mount options, which CSI counts as sensitive.
      description: `\`${command.slice(0, 2).join(' ')}\``,
      text: [...command, ...(options?.pipeTo ?? [])].join(' '),
      perform: () => this.real.run(command, call, options),
    });
  }
}
