import { type ChildProcess, fork } from 'node:child_process';
import { createRequire } from 'node:module';
import { Unavailable, messageOf, z } from '@hawser/sdk';
import { Semaphore, abortable } from '@hawser/sdk/util';
import { type CephCommand, type Reply, replySchema } from './commands.js';
import type { ManagerRequest } from './manager-process.js';

const ANSWER_MS = 15_000;
/** What the process may take on top of that to start and connect. */
const START_MS = 10_000;
const IDLE_MS = 5 * 60_000;
/** The manager runs these commands one at a time, so more would only queue there and use up their time limit. */
const AT_ONCE = 4;

const answerSchema = replySchema.extend({ id: z.number() });

/**
 * Sends commands to Ceph's manager, from a process of its own. librados cannot give such a command up: after its time-out
 * it returns a positive ETIMEDOUT, and later writes the answer to the finished call's stack (Ceph tracker 65985). With
 * no time-out it keeps a thread for good, and sends the command again to each new manager. A process can be killed.
 */
export class ManagerClient {
  private readonly semaphore = new Semaphore(AT_ONCE);
  private readonly waiting = new Map<number, (outcome: Reply | Error) => void>();
  private child: ChildProcess | undefined;
  private hasAnswered = false;
  private idle: NodeJS.Timeout | undefined;
  private sent = 0;

  constructor(
    private readonly cluster: string,
    private readonly client: ManagerRequest['client'],
  ) {}

  /** A command that was not answered may still take effect. */
  send(command: CephCommand, signal: AbortSignal): Promise<Reply> {
    return abortable(
      this.semaphore.run(signal, () => this.exchange(command)),
      signal,
    );
  }

  /** Fails the commands under way. The next one starts a new process. */
  stop(reason = 'Hawser closed the connection'): void {
    const { child, cluster } = this;
    this.child = undefined;
    clearTimeout(this.idle);
    child?.kill('SIGKILL');
    const remedy = 'Check the manager and the metadata servers with `ceph status`, and try again.';
    for (const settle of this.waiting.values()) {
      settle(new Unavailable(`The manager of Ceph cluster ${cluster} gave no answer: ${reason}. ${remedy}`));
    }
  }

  private exchange(command: CephCommand): Promise<Reply> {
    const child = (this.child ??= this.start());
    const id = (this.sent += 1);
    const limit = ANSWER_MS + (this.hasAnswered ? 0 : START_MS);
    clearTimeout(this.idle);
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        this.stop(`\`ceph ${command.prefix}\` took more than ${limit / 1000} s`);
      }, limit);
      this.waiting.set(id, (outcome) => {
        clearTimeout(timer);
        this.waiting.delete(id);
        if (this.child && this.waiting.size === 0) this.idle = setTimeout(this.stop.bind(this), IDLE_MS).unref();
        if (outcome instanceof Error) reject(outcome);
        else resolve(outcome);
      });
      child.send({ id, command, client: this.client } satisfies ManagerRequest);
    });
  }

  private start(): ChildProcess {
    const child = fork(createRequire(import.meta.url).resolve('#manager-process'), {
      execArgv: [],
      env: { ...process.env, UV_THREADPOOL_SIZE: String(AT_ONCE) },
      stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
      // Ctrl-C must not reach it, because Hawser first finishes its calls. It exits when its channel closes.
      detached: true,
    });
    const lost = (how: string): void => {
      if (this.child === child) this.stop(`the child process that sends it commands ${how}`);
    };
    child.on('error', (error) => lost(`failed (${messageOf(error)})`));
    child.on('exit', (code, signal) => lost(`ended with ${signal ?? `exit code ${String(code)}`}`));
    child.on('message', (message) => {
      const { data } = answerSchema.safeParse(message);
      if (this.child === child) this.hasAnswered = true;
      if (data) this.waiting.get(data.id)?.(data);
    });
    child.unref();
    child.channel?.unref();
    this.hasAnswered = false;
    return child;
  }
}
