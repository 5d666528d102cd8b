const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

/** If a signal ends the process during `work`, `lastAct` runs first. The process still dies of that signal, as its shell expects. */
export async function onInterrupt<T>(lastAct: () => void, work: () => Promise<T>): Promise<T> {
  const stopListening = (): void => SIGNALS.forEach((signal) => process.off(signal, die));
  const die = (signal: NodeJS.Signals): void => {
    stopListening();
    try {
      lastAct();
    } finally {
      process.kill(process.pid, signal);
    }
  };
  for (const signal of SIGNALS) process.on(signal, die);
  try {
    return await work();
  } finally {
    stopListening();
  }
}
