# Times one R peer on a matrix of doubles, by the rule of speed_timing.py.
# Usage: Rscript peers.R PEER FILE ROWS COMPONENTS SECONDS
suppressPackageStartupMessages({library(robustbase); library(rrcov); library(pls)})
arguments <- commandArgs(trailingOnly = TRUE)
x <- matrix(readBin(arguments[2], "double", file.size(arguments[2]) / 8),
            nrow = as.integer(arguments[3]), byrow = TRUE)
k <- as.integer(arguments[4])
seconds <- as.numeric(arguments[5])

if (arguments[1] == "log_det") {
  log_dets <- sapply(seq_len(k), function(seed) {
    set.seed(seed)
    best <- covMcd(x, alpha = 0.75)$best
    c(length(best), determinant(cov(x[best, ]))$modulus)
  })
  cat(sprintf("%.12g", apply(log_dets, 1, median)))
  quit()
}

predictors <- x[, -ncol(x)]
response <- x[, ncol(x)]
peer <- switch(arguments[1],
  covMcd = function() covMcd(x, alpha = 0.75),
  PcaHubert = function() PcaHubert(x, k = k, mcd = FALSE),
  CovSest = function() CovSest(x, method = "bisquare"),
  lmrob = function() lmrob(response ~ predictors),
  simpls.fit = function() simpls.fit(predictors, response, ncomp = k))

set.seed(1)
times <- c()
while (sum(times[-1]) < seconds || length(times) < (if (min(times) > seconds) 2 else 3)) {
  start <- Sys.time()
  peer()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(sprintf("%.12g", min(times)))
