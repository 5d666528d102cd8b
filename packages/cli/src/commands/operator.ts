import { createProbeServer, handleUncaughtErrors } from '@hawser/driver/internal';
import { connectKube } from '@hawser/kube';
import { runOperator } from '@hawser/operator';
import { type LogLevel, createLogger } from '@hawser/sdk';
import { type Command, InvalidArgumentError } from 'commander';
import { examples, notEmpty, envOption } from '../options.js';

interface Options {
  readonly namespace?: string;
  readonly probePort?: number;
  readonly logLevel: LogLevel;
}

export function define(command: Command): void {
  command
    .addOption(
      envOption('--namespace <name>', "where its ConfigMap is and drivers go (default: this pod's)").argParser(
        notEmpty,
      ),
    )
    .addOption(envOption('--probe-port <port>', 'where to answer probes over HTTP').argParser(port))
    .addOption(
      envOption('--log-level <level>', 'how much to log').choices(['debug', 'info', 'warn', 'error']).default('info'),
    )
    .addHelpText('after', examples('HAWSER_IMAGE=registry.example/hawser:0.1.0 hawser operator --namespace hawser'))
    .action(operate);
}

async function operate({ namespace, probePort, logLevel }: Options): Promise<void> {
  const stopping = new AbortController();
  const stop = (): void => stopping.abort();
  process.on('SIGTERM', stop).on('SIGINT', stop);
  const log = createLogger(logLevel);
  handleUncaughtErrors(log);
  const probes = createProbeServer((_request, response) => response.end('ok\n'));
  const onStarted = (): void => {
    if (probePort !== undefined) probes.listen(probePort);
  };
  const client = await connectKube();
  const options = { client, environment: process.env, log, onStarted };
  try {
    await runOperator({ ...options, namespace: namespace ?? client.namespace }, stopping.signal);
  } finally {
    probes.close();
    client.close();
  }
}

function port(text: string): number {
  if (!/^\d+$/.test(text) || Number(text) > 65535) throw new InvalidArgumentError('It is not a port.');
  return Number(text);
}
