export { whileMoveLasts, whileScratchLasts } from './abandonment.js';
export { activate, expect, receiveRound } from './arriving.js';
export { depart, sendRound, stay, vacate } from './departing.js';
export { discard } from './discarding.js';
export { receive } from './receiving.js';
export { send } from './sending.js';
